// The timed parts of web_ranking.py, for Node and for a page. Times are in milliseconds.
import { atOnce, emptyView, viewOf, withChange, withModel } from "../../client/web/model/view.js";
import { recommend } from "../../client/web/ranking/recommend.js";

const OPTIONS = { explore: 0.05, skipPenalty: 1 };

/** With the longest time that the event loop was held up. */
async function timed(work) {
  const start = performance.now();
  let [last, longest] = [start, 0];
  const tick = () => {
    longest = Math.max(longest, performance.now() - last);
    last = performance.now();
  };
  const timer = setInterval(tick);
  const result = await work();
  tick();
  clearInterval(timer);
  return [result, { total: last - start, longest_task: longest }];
}

/** What a first visit does, and then a small change. */
export async function download(file, catalog, change) {
  const [bare, model] = await timed(() => withModel(emptyView(), file));
  const [view, encode] = await timed(() => withChange(bare, JSON.parse(catalog), new Set()));
  const [, changed] = await timed(() => withChange(view, change, new Set()));
  return { view, figures: { model, encode, change: changed } };
}

/** In a new process or page, so that none of the code has run before. */
export function firstList({ model, catalog }, request) {
  const start = performance.now();
  const list = atOnce(recommend(viewOf(model, catalog), request, OPTIONS, Math.random));
  if (list.length !== request.n || list.fallback) throw new Error("the model did not rank");
  return performance.now() - start;
}

export function warmList(view, request, calls) {
  const times = Array.from({ length: calls }, () => {
    const start = performance.now();
    atOnce(recommend(view, request, OPTIONS, Math.random));
    return performance.now() - start;
  });
  return times.sort((a, b) => a - b)[calls >> 1];
}
