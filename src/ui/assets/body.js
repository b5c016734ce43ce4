// A message's body as JSON, text or hex.

import { getBody } from './api.js';
import { fill, h } from './dom.js';
import { size } from './format.js';
import { card, explain, notice } from './parts.js';

/** @import { Format, Message } from './types.js' */

/** @type {[Format, string][]} */
const FORMATS = [
  ['json', 'JSON'],
  ['text', 'Text'],
  ['hex', 'Hex'],
];

const SAVE_PATIENCE_MS = 60_000;

/** @param {Message} message */
export function bodyCard({ body, detail }) {
  const trouble = h('div');
  const save = downloadButton(detail, trouble);
  if (!body) return card('Body', null, h('p', 'muted pad', 'It could not be read.'));
  if (!detail.size) return card('Body', null, h('p', 'muted pad', 'It is empty.'));
  const text = h('pre', { class: 'block', tabindex: 0, id: 'body' });
  const tabs = FORMATS.map(([format, label]) =>
    h(
      'button',
      { value: format, disabled: body[format] === null, onclick: () => show(format) },
      label,
    ),
  );
  const show = (/** @type {Format} */ format) => {
    fill(text, format === 'json' ? highlighted(body.json ?? '') : body[format]);
    for (const tab of tabs) tab.setAttribute('aria-pressed', String(tab.value === format));
  };
  show(body.format);
  const remarks = [
    body.json_error && `Malformed JSON: ${body.json_error}.`,
    body.decoding && `The body is ${body.decoding}. The download has the original bytes.`,
    !body.whole && `This is the first ${size(body.shown_bytes)}; the download has all of it.`,
  ].filter(Boolean);
  return card(
    'Body',
    [h('div', 'segments', tabs), save],
    trouble,
    remarks.length > 0 && notice('warn', remarks.join(' ')),
    text,
  );
}

/**
 * The page fetches the body itself, because a plain link would fail without a word.
 * @param {Message['detail']} detail @param {HTMLElement} trouble
 */
function downloadButton(detail, trouble) {
  const label = `Download ${size(detail.size)}`;
  const button = h('button', '', label);
  button.addEventListener('click', async () => {
    fill(trouble);
    fill(button, 'Downloading…').disabled = true;
    try {
      const href = URL.createObjectURL(await getBody(detail.id));
      h('a', { href, download: `${detail.id}.bin` }).click();
      setTimeout(() => URL.revokeObjectURL(href), SAVE_PATIENCE_MS);
    } catch (error) {
      fill(trouble, notice('bad', `The download failed. ${explain(error)}`));
    }
    fill(button, label).disabled = false;
  });
  return button;
}

/** @param {string} json Indented, and perhaps cut short. */
function highlighted(json) {
  const parts = json.split(/("(?:[^"\\]|\\.)*"?:?|\b(?:true|false|null)\b|-?\d[\d.eE+-]*)/);
  const kind = (/** @type {string} */ token) =>
    token.endsWith('":') ? 'key' : token.startsWith('"') ? 'string' : 'literal';
  return parts.map((part, at) => (at % 2 ? h('span', `json-${kind(part)}`, part) : part));
}
