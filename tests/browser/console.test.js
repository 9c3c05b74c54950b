import assert from "node:assert/strict";
import { test } from "node:test";
import { MARKUP, eventually, freePort, openPage, startServers } from "./kit.js";

test("the keyboard reaches a value, whose changes are highlighted and whose markup stays text", async (t) => {
  const { redis, gateway } = await startServers(t);
  redis("HSET", `user:${MARKUP}`, "name", MARKUP, "status", "idle");
  const { page, errors } = await openPage(t);
  const response = await page.goto(gateway.url);
  assert.match(response.headers()["content-security-policy"], /^default-src 'none'/);
  await page.getByRole("treeitem", { name: "user" }).waitFor();
  for (const key of ["Home", "ArrowDown", "ArrowRight"]) await page.getByRole("tree").press(key);
  await page.getByRole("treeitem", { name: MARKUP }).waitFor();
  for (const key of ["ArrowDown", "Enter"]) await page.keyboard.press(key);
  await page.getByRole("cell", { name: MARKUP }).waitFor();
  redis("HSET", `user:${MARKUP}`, "status", "busy");
  await page.locator("tr.changed", { hasText: "busy" }).waitFor();
  await page.getByRole("searchbox").fill("user:<img");
  await page.getByRole("treeitem", { name: `redis/user/${MARKUP}` }).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  assert.deepEqual(errors, []);
});

test("a token signs in, and an administrator can pause a service", async (t) => {
  const token = "an-administrators-token-of-some-length";
  const { gateway } = await startServers(t, { auth: { tokens: [{ name: "ops", token, grants: ["admin", "read:**"] }] } });
  const { page, errors } = await openPage(t);
  await page.goto(`${gateway.url}/#/services`);
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Pause shop" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Pause" }).click();
  await page.getByRole("button", { name: "Resume shop" }).waitFor();
  assert.deepEqual(errors, []);
});

test("with two listeners, each console has the pages that its listener serves", async (t) => {
  const [token, operationsListen] = ["an-administrators-token-of-some-length", `127.0.0.1:${await freePort()}`];
  const auth = { anonymous: ["read:**"], tokens: [{ name: "ops", token, grants: ["admin"] }] };
  const { redis, gateway } = await startServers(t, { auth, http: { operationsListen } });
  redis("SET", "greeting", "hello");
  const { page, errors } = await openPage(t);
  page.on("response", (response) => response.status() === 404 && errors.push(response.url()));

  await page.goto(`${gateway.url}/#/services`);
  await page.getByRole("treeitem", { name: "greeting" }).waitFor();
  assert.deepEqual(await page.getByRole("link").allTextContents(), ["Topics"]);

  await page.goto(`http://${operationsListen}`);
  await page.getByRole("button", { name: "Use a token" }).click();
  await page.getByLabel("Token", { exact: true }).fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Pause shop" }).waitFor();
  assert.deepEqual(await page.getByRole("link").allTextContents(), ["Services", "Queues"]);
  assert.deepEqual(errors, []);
});

test("without the admin grant, each type of value still shows", async (t) => {
  const { redis, gateway } = await startServers(t, { auth: { anonymous: ["read:**"] } });
  const { page, errors } = await openPage(t);
  for (const [command, key, ...rest] of [
    ["RPUSH", "list", "element"],
    ["SADD", "set", "member"],
    ["ZADD", "zset", "1.5", "player"],
    ["XADD", "stream", "1-0", "field", "content"],
  ]) {
    await page.goto(`${gateway.url}/#/topics/redis/${key}`);
    await page.getByRole("heading", { name: `redis/${key}` }).waitFor();
    await page.getByText("No such topic").waitFor();
    redis(command, key, ...rest);
    await page.getByRole("cell", { name: rest.at(-1) }).waitFor();
  }
  for (const number of ["1", "5"]) {
    redis("SET", "counter", number);
    await page.goto(`${gateway.url}/#/topics/redis/counter`);
    await page.getByRole("cell", { name: number, exact: true }).waitFor();
  }
  await page.getByRole("img", { name: "from 1 to 5" }).waitFor();
  await page.getByRole("link", { name: "Services" }).click();
  await page.getByRole("heading", { name: "This page needs the admin grant" }).waitFor();
  assert.deepEqual(errors, []);
});

test("a queue shows its depth, and can be redriven and disabled", async (t) => {
  const queues = [{ name: "orders", sourceList: "new", processingList: "working", errorList: "failed" }];
  const { redis, gateway } = await startServers(t, { queues });
  redis("LPUSH", "new", "a", "b", "c");
  redis("LPUSH", "failed", "d", "e");
  const { page, errors } = await openPage(t);
  await page.goto(`${gateway.url}/#/queues`);
  await page.locator("[data-label=Depth]", { hasText: "3" }).waitFor();
  for (const command of ["Redrive", "Disable"]) {
    await page.getByRole("button", { name: `${command} orders` }).click();
    await page.getByRole("dialog").getByRole("button", { name: command }).click();
  }
  await page.locator("[data-label=Depth]", { hasText: "5" }).waitFor();
  await page.getByRole("button", { name: "Enable orders" }).waitFor();
  assert.deepEqual(errors, []);
});

test("a topic that keeps its last values is plotted from them", async (t) => {
  const { redis, gateway } = await startServers(t, { framework: { topicProperties: { timeSeries: true } } });
  for (const value of ["2", "9", "4"]) {
    redis("SET", "level", value);
    await eventually(async () => assert.equal((await (await fetch(`${gateway.url}/v1/topics/redis/level`)).json()).value, value));
  }
  const { page, errors } = await openPage(t);
  await page.goto(`${gateway.url}/#/topics/redis/level`);
  await page.getByRole("img", { name: "from 2 to 9" }).waitFor();
  assert.deepEqual(errors, []);
});
