// Fills a BullMQ queue, and prints the seconds that one worker takes to empty it.
// Usage: node worker.js PORT MESSAGES BYTES CONCURRENCY

import { Queue, Worker } from "bullmq";

const [port, count, bytes, concurrency] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port };
const queue = new Queue("perf", { connection });
const job = { name: "job", data: "x".repeat(bytes), opts: { removeOnComplete: true } };
for (let added = 0; added < count; added += 1000) await queue.addBulk(Array(Math.min(1000, count - added)).fill(job));

const worker = new Worker("perf", async () => {}, { connection, concurrency, autorun: false });
await worker.waitUntilReady();
let completed = 0;
const started = performance.now();
await new Promise((resolve) => worker.on("completed", () => ++completed === count && resolve()).run());
console.log((performance.now() - started) / 1000);
await Promise.all([worker.close(), queue.close()]);
