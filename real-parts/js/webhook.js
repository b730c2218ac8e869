// Verifies a delivery with the Standard Webhooks library, and prints its type: `SECRET HEADERS BODY`.

import { Webhook } from "standardwebhooks";

const [secret, headers, body] = process.argv.slice(2);
console.log(new Webhook(secret).verify(body, JSON.parse(headers)).type);
