// The dashboard in Chromium, against a real farm on loopback with TLS and tokens.
// Usage: node browser.js EVGRAFT QUICKSTART_FOLDER CHROMIUM

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const [binary, quickstart, executablePath] = process.argv.slice(2);
const HOSTILE = "<script>alert(1)</script>";
const TABLES = `corpus = { train = "train.jsonl", test = "test.jsonl" }
vectors = { random = true, dim = 50 }
types = { Attack = ["Attack"], Transport = ["Transport"], Personnel = ["Personnel"], Justice = ["Justice"] }
cnn = { window = 2, local_window = 1, widths = [2], maps = 8, position_dim = 4, epochs = 2 }`;
const folder = mkdtempSync(join(tmpdir(), "evgraft-dashboard-"));
const place = { cwd: folder, env: { EVGRAFT_CACHE: "cache" } };
/** @type {import("node:child_process").ChildProcess[]} */
const children = [];
let logs = "";
process.on("exit", (code) => {
  if (code !== 0) console.error(logs);
  children.forEach((child) => child.kill("SIGKILL"));
  rmSync(folder, { recursive: true, maxRetries: 5 });
});

/** @param {string} command */
function run(command) {
  execFileSync(binary, command.split(" "), { ...place, stdio: "pipe" });
}

/** @param {string} command */
function start(command) {
  const child = spawn(binary, command.split(" "), { ...place, stdio: ["ignore", "pipe", "pipe"] });
  child.stderr.on("data", (text) => (logs += text));
  children.push(child);
  return child;
}

/** @param {string} holder */
function token(holder) {
  return readFileSync(join(folder, "keys", holder, "token"), "utf8");
}

cpSync(quickstart, folder, { recursive: true });
run("credentials init keys");
run("credentials add keys ada");
const server = start("serve --listen 127.0.0.1:0 --state farm --config keys/server/settings.toml --set retries=0 --log warn");
const [url] = await once(createInterface(server.stdout), "line");

/** Starts a sweep on the quickstart's corpus.
 * @param {Record<string, unknown>} keys */
function startSweep(keys, search = "") {
  const name = `sweep${children.length}`;
  const entries = Object.entries({ seeds: [0, 5, 15, 40], draws: 2, ...keys });
  const lines = entries.map(([key, value]) => `${key} = ${JSON.stringify(value)}`);
  writeFileSync(join(folder, `${name}.toml`), [...lines, TABLES, search].join("\n"));
  return start(`sweep run ${name}.toml --out ${name} --server ${url} --config keys/ada/settings.toml`);
}

/** @param {string} name */
function startWorker(name) {
  return start(`worker --server ${url} --config keys/worker/settings.toml --slots 1 --name ${name} --cache ${name} --log warn`);
}

const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
const browser = await chromium.launch({ executablePath, args });
// Another site: the same host, on a port of its own.
const elsewhere = createServer((_, response) => response.setHeader("content-type", "text/html").end("<p>elsewhere"));
try {
  const context = await browser.newContext({ ignoreHTTPSErrors: true, viewport: { width: 1200, height: 700 } });
  context.setDefaultTimeout(90_000);
  const page = await context.newPage();
  /** @type {string[]} */
  const alarms = [];
  page.on("dialog", (dialog) => (alarms.push(dialog.message()), dialog.dismiss()));
  page.on("pageerror", (error) => alarms.push(error.message));
  page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && alarms.push(message.text()));
  const see = (/** @type {string} */ text, within = "main") => page.locator(within).getByText(text).first().waitFor();
  const shoot = (/** @type {string} */ name) => page.screenshot({ path: `shots/${name}.png`, fullPage: true });
  const signIn = async (/** @type {string} */ secret) => {
    await page.getByLabel("Token").fill(secret.trim());
    await page.getByRole("button", { name: "Sign in" }).click();
  };

  console.log("signing in takes a token that may read, and leads to the page that was asked for");
  await page.goto(`${url}/workers`);
  await signIn("wrong");
  await see("this token is wrong");
  await signIn(token("worker"));
  await see("lacks the right");
  await shoot("login");
  await signIn(token("admin"));
  await see("None is connected");
  assert.equal(page.url(), `${url}/workers`);
  const [cookie] = await context.cookies();
  assert.deepEqual([cookie.httpOnly, cookie.secure, cookie.sameSite], [true, true, "Strict"]);

  console.log("a worker appears by itself, and its failures are shown with their log");
  const broken = startWorker("broken");
  await see("broken");
  rmSync(join(folder, "broken"), { recursive: true });
  writeFileSync(join(folder, "broken"), "a file in place of the cache");
  await once(startSweep({ name: "=1+1", methods: ["lookup"], random_seed: 7 }), "exit");
  broken.kill("SIGKILL");
  await page.goto(`${url}/sweeps/1`);
  await see("=1+1");
  await see("Not a directory", "#failures");
  await see("broken", "#log");
  await shoot("failures");

  console.log("a hostile name stays text, and the sweep's page follows it without being loaded again");
  await page.goto(url);
  startSweep({ name: HOSTILE, methods: ["lookup", "cnn-union", "cnn-two-stage"], draws: 1 });
  await page.getByRole("link", { name: HOSTILE }).click();
  await see("waiting for a worker to connect");
  assert.equal(await page.locator("h1").textContent(), HOSTILE);
  assert.equal(await page.locator("#curves svg").count(), 0);
  await page.evaluate(() => (document.body.dataset.loaded = "once"));
  startWorker("node-1");
  await page.locator("#curves svg.chart").waitFor();
  await shoot("running");
  await see("succeeded", "#summary");
  await page.locator(".square.empty").first().waitFor({ state: "detached" });
  assert.equal(await page.evaluate(() => document.body.dataset.loaded), "once");
  await page.emulateMedia({ colorScheme: "dark" });
  await shoot("sweep-dark");
  await page.emulateMedia({ colorScheme: "light" });
  await page.locator(".square").last().click();
  await see("Precision");
  await shoot("cells");

  console.log("a search ranks its trials");
  const space = '[search]\nsampler = "grid"\n[search.space]\ncnn.maps = [4, 16]\ncnn.local_window = [0, 2]';
  startSweep({ name: `${HOSTILE} search`, methods: ["cnn-target"], seeds: [40], draws: 1, targets: ["Attack"] }, space);
  await page.getByRole("link", { name: "Searches" }).click();
  await page.getByRole("link", { name: `${HOSTILE} search` }).click();
  await see("succeeded", "#summary");
  await see("cnn.maps", "#ranking");
  await shoot("search");
  for (const name of ["Workers", "Jobs"]) {
    await page.getByRole("link", { name, exact: true }).click();
    await page.getByRole("heading", { name, exact: true }).waitFor();
    await shoot(name.toLowerCase());
  }
  await page.setViewportSize({ width: 390, height: 700 });
  await page.goto(`${url}/sweeps/2`);
  await shoot("phone");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));

  console.log("another site cannot post to the dashboard");
  await once(elsewhere.listen(0, "127.0.0.1"), "listening");
  const other = await context.newPage();
  await other.goto(`http://127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (elsewhere.address()).port}`);
  await other.setContent(`<form method="post" action="${url}/logout"><button>Send</button></form>`);
  await other.getByRole("button").click();
  await other.getByText("requests from other sites are refused").waitFor();
  await other.close();

  console.log("revoking the token signs the page out, and a page says when the orchestrator is gone");
  run("credentials revoke keys admin");
  await signIn(token("ada"));
  await see("succeeded");
  server.kill("SIGKILL");
  await see("does not answer", "body");
  assert.deepEqual(alarms, []);
} finally {
  children.forEach((child) => child.kill("SIGKILL"));
  elsewhere.close();
  await browser.close();
}
