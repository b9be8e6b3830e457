// Tokeniser 2 in JavaScript. Reads a JSON list of [kind, value], and writes the tokens of each.
import { readFileSync } from "node:fs";

/** "41-5a 5f" as the inside of a character class. */
const ranges = (text) => text.replace(/\w+/g, "\\u{$&}").replace(/\s/g, "");

const FOLDED = ranges(`0-b3 b5-86f 900-1aaf 1b00-1c7f 1c90-211f 2121 2123-a7bf a800-d7ff f900-ffef
  1d400-1d7ff 1e900-1e94b 2f800-2fa1d`);
const DROPPED = ranges(`ad 34f 591-5bd 5bf 5c1-5c2 5c4-5c5 5c7 610-61a 61c 640 64b-65f 670 180b-180f
  200c-200f 202a-202e 2060-2069 d800-dfff fe00-fe0f feff e0100-e01ef`);
const SPACES = ranges("0-20 85 1680 2028-2029");
const HAN = ranges("3005-3007 3400-4dbf 4e00-9fff f900-faff 20000-3ffff");
const SYLLABLES = HAN + ranges("3041-309f 30a1-30fa 30fc-312f 31f0-31ff a000-a48f ac00-d7a3");
const LETTERS = ranges(`e01-e3a e40-e4e e81-ecf edc-edf 1000-103f 104c-109f 1780-17d3 1950-19cf
  1a20-1a7f 1b00-1b4c a980-a9c0`);
const SEPARATORS = ranges(`0-2f 3a-40 5b-5e 60 7b-bf d7 f7 55a-55f 589-58a 5be 5c0 5c3 5c6 5f3-5f4
  600-60f 61b-61f 66a-66d 6d4 700-70d 964-965 970 df4 e3f e4f e5a-e5b f01-f17 f3a-f3d 104a-104b 10fb
  1360-1368 166e 1680 17d4-17db 1800-180a 1b5a-1b60 2000-2bff 2e00-3004 3008-3020 3030 303d-303f
  30a0 30fb 3200-33ff a9c1-a9cf e000-f8ff fd3e-fd3f fe10-fe6f fff0-ffff 1f000-1fbff e0000-10ffff`);
const RESPELLED = {
  "i\u0307": "i",
  "\u0131": "i",
  "\u00df": "ss",
  "\u03c2": "\u03c3",
  "\u06a9": "\u0643",
  "\u06cc": "\u064a",
  "\u0622": "\u0627",
  "\u0623": "\u0627",
  "\u0625": "\u0627",
};

const folded = RegExp(`[${FOLDED}]+`, "gu");
const rewritten = RegExp([`[${DROPPED}]`, ...Object.keys(RESPELLED)].join("|"), "gu");
const padding = RegExp(`^[${SPACES}]+|[${SPACES}]+$`, "gu");
const han = RegExp(`[${HAN}]`, "u");
const runs = RegExp(`([${SYLLABLES}]+)|([${LETTERS}]+)|[^${SYLLABLES}${LETTERS}${SEPARATORS}]+`, "gu");

function pieces([run, syllables, letters]) {
  const all = [...run];
  if (letters && all.length > 3) return all.slice(2).map((last, at) => all[at] + all[at + 1] + last);
  if (!syllables || all.length === 1) return [run];
  return all.flatMap((one, at) => [han.test(one) && one, all[at + 1] && one + all[at + 1]]);
}

function tokens([kind, value]) {
  const text = [value ?? ""]
    .flat()
    .join("|")
    .replace(folded, (run) => run.normalize("NFKC").toLowerCase())
    .replace(rewritten, (found) => RESPELLED[found] ?? "");
  const found =
    kind === "text"
      ? [...text.matchAll(runs)].flatMap(pieces)
      : (kind === "tags" ? text.split("|") : [text]).map((piece) => piece.replace(padding, ""));
  return found.filter(Boolean).slice(0, 128);
}

process.stdout.write(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(tokens)));
