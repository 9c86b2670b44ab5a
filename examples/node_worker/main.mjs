// DULY_TOKEN=a-long-secret-of-yours duly web tasks:app
// DULY_TOKEN=a-long-secret-of-yours node main.mjs

import { setTimeout as sleep } from "node:timers/promises";
import { Abort, work } from "./duly.mjs";

const handlers = {
  "text.count"({ text }) {
    if (!text) throw new Abort("there is no text");
    return text.match(/\S+/g)?.length ?? 0;
  },

  // Saves its position after each page, so that it resumes there after a crash.
  async "report.render"({ pages, seconds }, job) {
    for (let page = job.state?.next ?? 1; page <= pages; page++) {
      await job.progress((page - 1) / pages, `page ${page} of ${pages}`);
      await sleep(seconds * 1000, null, { signal: job.signal });
      await job.emit({ page });
      await job.save({ next: page + 1 });
    }
    return { pages, from: job.state?.next ?? 1 };
  },
};

await work({
  url: process.env.DULY_API ?? "http://127.0.0.1:8000/api",
  token: process.env.DULY_TOKEN,
  queues: ["node"],
  handlers,
  grace: Number(process.env.GRACE ?? 25),
});
process.exit();
