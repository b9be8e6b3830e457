// Which article a page is, and how long it is read.

/**
 * @import {Client} from "../client.js"
 * @typedef {{item: string, title?: string}} Article
 */

// As in shared/feeds/links.py, which gives a feed's articles their ids.
const TRACKING = new RegExp(
  "^(utm_\\w*|(mtm|pk|at|ns)_(campaign|medium|source|mchannel)|mc_[ce]id|wt[._]mc|xtor|cmpid" +
    "|fbclid|[gd]clid|[gw]braid|msclkid|yclid|igshid|_hsenc|_hsmi)(=|$)",
  "i",
);
/** A longer address cannot be an item's id. */
const LONGEST_ADDRESS = 1000;
const IDLE_SECONDS = 30;
const SAVE_SECONDS = 5;
/** The usual pause that ends a visit. */
const VISIT_SECONDS = 1800;
const ACTIVITY = ["pointermove", "pointerdown", "keydown", "scroll", "visibilitychange"];

/**
 * Without password, fragment or tracking. Empty unless it is HTTP.
 * @type {(link: string, base?: string) => string}
 */
export function webAddress(link, base) {
  if (!link.trim() || !URL.canParse(link, base)) return "";
  const { protocol, origin, pathname, search } = new URL(link, base);
  const pairs = search.slice(1).split("&");
  const query = pairs.filter((pair) => pair && !TRACKING.test(pair)).join("&");
  // Browsers disagree on these two characters.
  const path = pathname.replaceAll("%7C", "|").replaceAll("^", "%5E");
  return /^https?:/.test(protocol) ? origin + path + (query && `?${query}`) : "";
}

/** A prerendered page, and a tab in the background, are not. */
export const isSeen = () => !document.hidden && !(/** @type {any} */ (document).prerendering);

/** @type {(selector: string, name?: string) => string | undefined} */
const attribute = (selector, name = "content") =>
  document.querySelector(selector)?.getAttribute(name) ?? undefined;

export const canonicalAddress = () =>
  webAddress(attribute("link[rel~=canonical i]", "href") || location.href, document.baseURI);

/**
 * Front pages and section pages have canonical addresses too, and may be in a sitemap.
 * @param {Client} client
 * @param {string | undefined} named By the publisher. Empty for a page that is no article.
 * @returns {Promise<Article | undefined>}
 */
export async function articleOfPage(client, named) {
  const item = named ?? canonicalAddress();
  if (!item) return;
  if (!named) {
    if (item === `${new URL(item).origin}/` || item.length > LONGEST_ADDRESS) return;
    if (!declaresArticle() && !(await client.item(item))?.title) return;
  }
  const heading = document.querySelector("article h1, main h1")?.textContent?.trim();
  return { item, title: heading || attribute('meta[property="og:title"]') || document.title };
}

/** `og:type` does not settle it: many sites call their section pages articles there. */
function declaresArticle() {
  if (attribute('meta[property="article:published_time"]')) return true;
  return [...document.querySelectorAll('script[type="application/ld+json"]')].some((script) => {
    try {
      const things = [JSON.parse(script.textContent)].flat().flatMap((own) => own["@graph"] ?? own);
      return things.some((thing) => /(Article|BlogPosting)\b/.test(thing["@type"]));
    } catch {
      return false;
    }
  });
}

/**
 * Count the seconds in which the page is seen and its reader stirs. They are saved as they accrue,
 * since a page may end without notice.
 * @param {(seconds: number) => void} save
 * @returns {(saving: boolean) => void} Stops it.
 */
export function timeReading(save) {
  let [seconds, saved, idle, countedAt] = [0, 0, 0, Date.now()];
  const flush = () => seconds > saved && save((saved = seconds));
  const timer = setInterval(() => {
    // In a later visit it is another read, and the first keeps its seconds.
    if (Date.now() - countedAt > 1000 * VISIT_SECONDS) seconds = saved = 0;
    const active = isSeen() && idle++ < IDLE_SECONDS;
    if (active) [seconds, countedAt] = [seconds + 1, Date.now()];
    if (!active || seconds >= saved + SAVE_SECONDS) flush();
  }, 1000);
  /** @param {Event} event A press may be on a link, and a page that is being left may not save. */
  const stir = (event) => {
    if (!document.hidden) idle = 0;
    if (document.hidden || event.type.endsWith("down")) flush();
  };
  for (const name of ACTIVITY) addEventListener(name, stir, true);
  return (saving) => {
    clearInterval(timer);
    for (const name of ACTIVITY) removeEventListener(name, stir, true);
    if (saving) flush();
  };
}
