// A duly worker for Node 20 or later, over the HTTP API. It needs no packages: copy it into your project.

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";

/** Throw this to make the job dead, with no retry. */
export class Abort extends Error {
  name = "Abort";
}

/** Throw this to run the job again after `delay` seconds, with no attempt used. */
export class Snooze extends Error {
  constructor(delay) {
    super("snoozed");
    this.delay = delay;
  }
}

/**
 * Serve `queues` until SIGTERM or Ctrl-C, and then give running jobs `grace` seconds.
 * A handler gets the arguments, and the job with an abort `signal`, `progress(fraction, message)`, `save(state)`
 * and `emit(...items)`. Await each `emit` before the next.
 */
export async function work({ url, token, queues, handlers, versions = {}, concurrency = 8, grace = 25 }) {
  const tasks = Object.fromEntries(Object.keys(handlers).map((name) => [name, versions[name] ?? 1]));
  const worker = { id: randomUUID(), queues, tasks, concurrency, host: hostname(), pid: process.pid };
  const running = new Map(); // by the job's id and token, since a job that was lost may be claimed again
  const stopping = new AbortController();
  let renewEvery = 0.25; // until the first claim's reply gives the real interval
  let slotFreed = () => {};

  // Every call is safe to send again, so keep trying through an outage or a restart of the server.
  async function call(verb, body, signal) {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const request = { method: "POST", headers, body: JSON.stringify(body) };
    for (let pause = 50; ; pause = Math.min(pause * 2, renewEvery * 1000)) {
      const timeout = AbortSignal.timeout(((body.wait ?? 0) + 10) * 1000);
      let response, reply;
      try {
        const either = signal ? AbortSignal.any([signal, timeout]) : timeout;
        response = await fetch(`${url}/work/${verb}`, { ...request, signal: either });
        reply = await response.text();
      } catch {
        signal?.throwIfAborted();
      }
      if (reply !== undefined && response.ok) return JSON.parse(reply);
      if (reply !== undefined && response.status < 500) throw new Error(`${verb}: ${response.status} ${reply}`);
      await sleep(pause, null, { signal });
    }
  }

  async function run(job, signal) {
    const attempt = { id: job.id, token: job.token };
    const report = (verb, fields) => call(verb, { jobs: [{ ...attempt, ...fields }] });
    const progress = (fraction, message) => report("progress", { fraction, message });
    const save = (state) => report("progress", { state });
    let offset = 0;
    const emit = (...items) => report("emit", { offset, items }).then(() => void (offset += items.length));
    try {
      const result = await handlers[job.task](job.arguments, { ...job, signal, progress, save, emit });
      await report("complete", { result });
    } catch (error) {
      if (signal.reason === "shutdown") return report("release");
      if (error instanceof Snooze) return report("snooze", { delay: error.delay });
      const text = (value) => String(value).slice(0, 16000).toWellFormed();
      const [type, message, traceback] = [error?.name || "Error", error?.message ?? error, error?.stack ?? ""].map(text);
      await report("fail", { error: { type, message, traceback }, abort: error instanceof Abort });
    }
  }

  function start(job) {
    const key = job.id + job.token;
    const controller = new AbortController();
    const timeout = Math.min((job.timeout ?? Infinity) * 1000, 2 ** 31 - 1); // the longest delay that setTimeout allows
    const timer = job.timeout && setTimeout(() => controller.abort("timeout"), timeout);
    const ended = run(job, controller.signal)
      .catch((error) => console.error(`job ${job.id}: ${error.message}`)) // no longer renewed, so it comes back
      .finally(() => {
        clearTimeout(timer);
        running.delete(key);
        slotFreed();
      });
    running.set(key, { id: job.id, token: job.token, controller, ended });
  }

  async function keepRenewing() {
    for (;;) {
      await sleep(renewEvery * 1000, null, { ref: false });
      if (!running.size) continue;
      const jobs = [...running.values()].map(({ id, token }) => ({ id, token }));
      const { stop } = await call("renew", { worker, jobs });
      for (const { id, token, reason } of stop) running.get(id + token)?.controller.abort(reason);
    }
  }

  for (const name of ["SIGTERM", "SIGINT"]) process.once(name, () => (stopping.abort(), slotFreed()));
  keepRenewing();
  while (!stopping.signal.aborted) {
    const limit = Math.min(concurrency - running.size, 1000);
    if (limit < 1) {
      await new Promise((resolve) => (slotFreed = resolve));
      continue;
    }
    try {
      const claimed = await call("claim", { worker, limit, wait: 25 }, stopping.signal);
      renewEvery = claimed.renew_every;
      claimed.jobs.forEach(start);
    } catch (error) {
      if (!stopping.signal.aborted) throw error;
    }
  }

  const allEnded = () => Promise.all([...running.values()].map(({ ended }) => ended));
  const within = (seconds, promise) => Promise.race([promise, sleep(seconds * 1000)]);
  await within(grace, allEnded());
  for (const { controller } of running.values()) controller.abort("shutdown");
  await within(2, allEnded());
  // A handler that is still running keeps its job until the lease runs out, so that no retry overlaps it.
  if (!running.size) await within(2, call("leave", { id: worker.id }));
}
