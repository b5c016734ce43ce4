// Pieces that several views share.

import { ApiError } from './api.js';
import { dialogById, fill, h } from './dom.js';
import { ago, capitalised, clock, counted } from './format.js';
import { refresh } from './place.js';

/** @import { Child } from './dom.js' */

const MAX_UNREADABLE_NAMED = 20;

/** @param {string} title @param {Child | Child[]} tools @param {(Child | Child[])[]} content */
export function card(title, tools, ...content) {
  const heading = h('header', '', h('h2', '', title), h('div', 'tools', tools));
  return h('section', { class: 'card', 'aria-label': title }, heading, ...content);
}

/**
 * @param {Child[]} headings One that starts with `#` is over numbers.
 * @param {HTMLElement[]} rows
 * @param {string} [kind] Its class, by which a narrow screen lays out the rows.
 */
export function table(headings, rows, kind = '') {
  const heading = (/** @type {Child} */ text) => {
    const isNumeric = typeof text === 'string' && text.startsWith('#');
    return h('th', { scope: 'col', class: isNumeric && 'num' }, isNumeric ? text.slice(1) : text);
  };
  const head = h('thead', '', h('tr', '', headings.map(heading)));
  return h('div', 'scroll', h('table', kind, head, h('tbody', '', rows)));
}

/** Leaves out those without a value. @param {[string, Child | Child[]][]} entries */
export function pairs(entries) {
  const known = entries.filter(([, value]) => value || value === '');
  return h(
    'dl',
    'pairs',
    known.flatMap(([name, value]) => [h('dt', '', name), h('dd', '', value)]),
  );
}

/** @param {string} text @param {string} [tone] */
export function badge(text, tone = text) {
  return h('span', `badge ${tone}`, text);
}

/** @param {string} time */
export function when(time) {
  return h('time', { datetime: time, title: ago(time) }, clock(time));
}

/** @param {string} time */
export function age(time) {
  return h('time', { datetime: time, title: `${clock(time)} UTC` }, ago(time));
}

/** @param {string} title @param {(Child | Child[])[]} advice */
export function empty(title, ...advice) {
  return h('div', 'empty', h('h3', '', title), h('p', 'muted', ...advice));
}

/** @param {'bad' | 'warn' | 'good'} tone @param {(Child | Child[])[]} content */
export function notice(tone, ...content) {
  return h(
    'div',
    { class: `notice ${tone}`, role: tone === 'bad' ? 'alert' : 'status' },
    ...content,
  );
}

/** @param {string[]} unreadable */
export function incomplete(unreadable) {
  const named = unreadable.slice(0, MAX_UNREADABLE_NAMED).map((cause) => h('li', '', cause));
  const headline = `Incomplete: ${counted(unreadable.length, 'object')} could not be read.`;
  return unreadable.length > 0 && notice('bad', h('strong', '', headline), h('ul', '', named));
}

/** @param {unknown} error */
export function explain(error) {
  const text = error instanceof Error ? error.message : String(error);
  // The server names an option as the command line does.
  return capitalised(text.replace(/^--where\b/, 'the “Where” filter'));
}

/** Whether the token or the sign-in no longer holds. The page then says so. @param {unknown} error */
export function lockIfRefused(error) {
  const isRefused = error instanceof ApiError && error.status === 401;
  if (isRefused) dispatchEvent(new CustomEvent('locked', { detail: error }));
  return isRefused;
}

/** @param {string} text */
export function waiting(text) {
  return h('p', { class: 'waiting muted', role: 'status' }, text);
}

/**
 * A place that shows `text` until `content` is there, or else what went wrong.
 * @param {string} text
 * @param {Promise<Child | Child[]>} content
 */
export function eventually(text, content) {
  const place = h('div', { class: 'stack', 'aria-busy': 'true' }, waiting(text));
  const failure = (/** @type {unknown} */ error) => {
    lockIfRefused(error);
    return notice(
      'bad',
      h('p', '', explain(error)),
      h('button', { onclick: refresh }, 'Try again'),
    );
  };
  void content.catch(failure).then((result) => fill(place, result).removeAttribute('aria-busy'));
  return place;
}

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const button = h('button', { class: 'quiet', type: 'button' }, label);
  button.addEventListener('click', async () => {
    try {
      await navigator.clipboard.writeText(text());
      fill(button, 'Copied');
    } catch {
      fill(button, 'The browser would not copy');
    }
    setTimeout(() => fill(button, label), 1500);
  });
  return button;
}

/** @param {string} name @param {string | null} value @param {[string, string]} words Its label and an example. */
export function textBox(name, value, [label, placeholder]) {
  const plain = { autocomplete: 'off', spellcheck: 'false' };
  return h('label', '', label, h('input', { name, value, placeholder, ...plain }));
}

/** Shows `error` beside the box that it is about, and says whether `form` has that box. @param {HTMLElement} form @param {unknown} error */
export function markMistake(form, error) {
  const [name, value] = (error instanceof ApiError && error.field) || [];
  const named = [...form.querySelectorAll('input')].filter((box) => box.name === name);
  const box = named.find((it) => it.value.trim() === value) ?? named[0];
  if (!box) return false;
  unmarkMistakes(form);
  const text = h('p', { class: 'mistake', id: `mistake-${name}`, role: 'alert' }, explain(error));
  box.parentElement?.append(text);
  box.setAttribute('aria-invalid', 'true');
  box.setAttribute('aria-describedby', text.id);
  box.focus();
  return true;
}

/** @param {HTMLElement} form */
export function unmarkMistakes(form) {
  for (const text of form.querySelectorAll('.mistake')) text.remove();
  for (const box of form.querySelectorAll('[aria-invalid]')) box.removeAttribute('aria-invalid');
}

/** @param {string} title @param {(Child | Child[])[]} content */
export function showDialog(title, ...content) {
  const dialog = fill(
    dialogById('dialog'),
    h('h2', { id: 'dialog-title' }, title),
    h('div', 'stack', ...content),
  );
  if (!dialog.open) dialog.showModal();
}

/** Whether the dialog is open, and still shows `element`. @param {Element} element */
export function isInDialog(element) {
  return Boolean(element.closest('dialog[open]'));
}

/** @param {string} label */
export function closeButton(label) {
  return h('button', { type: 'button', onclick: () => dialogById('dialog').close() }, label);
}
