// Drives Chromium. `console GATE_URL SCREENSHOT_FOLDER` uses the console as an approver would, at two
// widths, and prints the ids of the tasks that it decided. `grants` takes the same, and gives and
// revokes a grant. `sign-in URL` signs in at the provider.

import assert from "node:assert/strict";

import { launch, open, sendTo } from "./screens.js";

const [role, url, folder] = process.argv.slice(2);
const HOSTILE = "<img src=x onerror=alert(1)> \u001b[2J \u202egnp.exe <!channel>";
const send = (data, taskId) => sendTo(url, data, taskId);

async function signIn(page) {
  await page.getByLabel("Name").fill("oncall");
  await page.getByRole("button", { name: "Continue" }).click();
}

async function ask(service, reason, taskId) {
  return (await send({ input: { service }, reason, evidence: { errorRate: 0.31, window: "5m" } }, taskId)).id;
}

async function useGrants(browser, name) {
  const { page, button, shoot } = await open(browser, name, folder);
  const set = (key) => send({ input: { key: `${name}/${key}`, value: 1 } });
  await page.goto(`${url}/console/requests/${(await set("index.html")).id}?q=${name}`);
  await page.getByLabel("Token").fill("token-of-oncall");
  await button("Sign in with the token").click();
  await page.getByText("Approve similar requests").click();
  await page.getByLabel("with any input").check();
  await page.getByLabel("For up to").fill("3h");
  await page.getByLabel("More calls").fill("5");
  await button("Approve").click();

  // A refusal keeps what was typed.
  await page.getByText("for at most 1h").waitFor();
  await shoot("grant-refused", true);
  await page.getByLabel("For up to").fill("30m");
  await button("Approve").click();
  await page.getByText("Grant made").waitFor();
  await page.locator("#state").getByText("Completed").waitFor();
  const covered = await set("about.html");
  assert.equal(covered.status.state, "TASK_STATE_COMPLETED");
  await page.goto(`${url}/console/requests/${covered.id}`);
  await page.getByText("Covered by").waitFor();
  await shoot("granted", true);

  await page.getByRole("link", { name: "Grants" }).click();
  await page.getByText("1 of 5").waitFor();
  await shoot("grants");
  await button("Revoke").click();
  await page.getByText("There are no grants").waitFor();
  assert.equal((await set("news.html")).status.state, "TASK_STATE_AUTH_REQUIRED");
}

async function useConsole(browser, name, service) {
  const { page, complaints, button, shoot, assertInView } = await open(browser, name, folder);

  // A link from chat leads through the sign-in to the request.
  const denied = await ask(service, HOSTILE);
  await page.goto(`${url}/console/requests/${denied}`);
  await shoot("login");
  await page.getByRole("link", { name: "Sign in with corp" }).click();
  await signIn(page);
  assert.equal(await page.locator(".claim .quote").innerText(), "<img src=x onerror=alert(1)> \\u001b[2J \\u202egnp.exe <!channel>");
  await button("Deny").click();
  await page.getByText("oncall@example.com denied the request").waitFor();

  // The inbox shows a new request without a reload.
  await page.getByRole("link", { name: "Inbox" }).click();
  await page.getByText("Nothing is waiting").waitFor();
  const approved = await ask(service, "5xx");
  await page.locator(`#task-${approved}`).waitFor();
  await shoot("inbox");
  await page.locator(`#task-${approved}`).click();
  await page.getByLabel("Note").fill("Say when it started");
  await button("Return").click();
  await page.locator("#state").getByText("Returned").waitFor();

  // A new plan never takes the place of the one on the screen.
  await ask(service, "5xx on checkout since the deploy at 02:41", approved);
  await page.getByRole("link", { name: "Read it again" }).click();
  await button("Approve").waitFor();
  await assertInView("h1", ".change", ".brief > .warn", "#state .badge");
  await shoot("request");
  await shoot("request-whole", true);

  // From the note, the keyboard reaches Deny, Return and Approve.
  await page.getByLabel("Note").focus();
  for (const key of ["Tab", "Tab", "Tab", "Enter"]) {
    await page.keyboard.press(key);
  }
  await page.locator("#state").getByText("Completed").waitFor();
  await shoot("done", true);

  await page.getByRole("link", { name: "History" }).click();
  await page.getByRole("searchbox").fill(service);
  await button("Search").click();
  await page.waitForURL(/q=/);
  assert.equal(await page.locator(".rows li").count(), 2);
  await shoot("history");

  await page.getByRole("link", { name: "Report" }).click();
  await page.locator("svg rect.completed").first().waitFor();
  await shoot("report", true);
  await button("Sign out").click();
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  assert.deepEqual(complaints, []);
  return [denied, approved];
}

const browser = await launch();
try {
  if (role === "console") {
    console.log(JSON.stringify([await useConsole(browser, "phone", "checkout"), await useConsole(browser, "desktop", "payments")]));
  } else if (role === "grants") {
    await useGrants(browser, "phone");
    await useGrants(browser, "desktop");
  } else {
    const page = await browser.newPage();
    await page.goto(url);
    await signIn(page);
    await page.getByText("You can close this page").waitFor();
  }
} finally {
  await browser.close();
}
