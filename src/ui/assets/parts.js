// Pieces that several views share.

import { ApiError } from './api.js';
import { fill, h } from './dom.js';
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
 */
export function table(headings, rows) {
  const heading = (/** @type {Child} */ text) => {
    const isNumeric = typeof text === 'string' && text.startsWith('#');
    return h('th', { scope: 'col', class: isNumeric && 'num' }, isNumeric ? text.slice(1) : text);
  };
  const head = h('thead', '', h('tr', '', headings.map(heading)));
  return h('div', 'scroll', h('table', '', head, h('tbody', '', rows)));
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
  return capitalised(error instanceof Error ? error.message : String(error));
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
    if (error instanceof ApiError && error.status === 401) dispatchEvent(new Event('locked'));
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
