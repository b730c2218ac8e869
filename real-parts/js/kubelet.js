// Stands in for a kubelet's log endpoint, with the certificate and key that the arguments name.
// Every pod has three lines.

import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";

const [cert, key] = process.argv.slice(2).map((file) => readFileSync(file));
const server = createServer({ cert, key }, (request, response) => {
  const tail = Number(new URL(request.url, "https://kubelet").searchParams.get("tailLines"));
  response.end([1, 2, 3].slice(-tail).map((n) => `2026-01-01T00:00:0${n}.000000000Z line ${n}\n`).join(""));
}).listen(0, "127.0.0.1");
await once(server, "listening");
console.log(`https://127.0.0.1:${server.address().port}`);
