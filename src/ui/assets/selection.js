// Filters and options in the page's words.

import { h } from './dom.js';
import { counted } from './format.js';

/** The filters that have a box, each with its label and an example. @type {Record<string, [string, string]>} */
export const FIELDS = {
  since: ['Died since', '2h, yesterday, 2026-12-31 14:05'],
  until: ['Died before', 'UTC, unless it has an offset'],
  archived_since: ['Archived since', '30m'],
  source: ['Source', 'rabbitmq, kafka, sqs'],
  vhost: ['Vhost, or Kafka or SQS section', '/'],
  dlq: ['DLQ', 'orders.*'],
  origin_queue: ['Origin queue', 'orders.*'],
  reason: ['Reason', 'rejected, expired, maxlen, delivery_limit'],
  message_id: ['Message id', ''],
  id: ['Archive id', ''],
  signature: ['Signature', ''],
  act: ['Entry of History', ''],
  where: ['Where (jq, on the body)', '.total > 100'],
  header: ['Header', 'tenant: acme'],
};

/** @param {string} name @param {string} value */
export function term(name, value) {
  const isFlag = value === 'true' && name !== 'text' && !Object.hasOwn(FIELDS, name);
  const ids = name === 'id' ? value.split(',').length : 0;
  const label = { act: 'entry of History', again: 'also those replayed before' }[name];
  return [
    h('span', 'muted', label ?? name.replaceAll('_', ' ')),
    !isFlag && h('span', 'mono clip', ids > 1 ? counted(ids, 'message') : value),
  ];
}

/** @param {[string, string][]} pairs */
export function terms(pairs) {
  const all = pairs.map(([name, value]) => h('span', 'chip', term(name, value)));
  return all.length > 0 && h('div', 'row terms', all);
}

/**
 * Takes apart the command line that the journal records for an act. A long list is cut short
 * there, with `(and N more)`, and a value that could come from a payload is `(withheld)`.
 * @param {string} selection
 */
export function parseSelection(selection) {
  const word = String.raw`"(?:[^"\\]|\\.)*"|\([^)]*\)|\S+`;
  const pattern = new RegExp(String.raw`--([a-z-]+)(?: (?!--|\(and )(${word}))?|(${word})`, 'g');
  /** @type {[string, string][]} */
  const pairs = [];
  let ids = 0;
  /** The filters whose values the journal does not have in full. */
  const partial = new Set();
  let previous = '';
  for (const [, option, value = 'true', alone = ''] of selection.matchAll(pattern)) {
    const more = Number(/^\(and (\d+) more\)$/.exec(alone)?.[1]);
    const name = option?.replaceAll('-', '_') ?? (more ? previous : 'text');
    if (more || [value, alone].includes('(withheld)')) partial.add(name);
    if (name === 'id') ids += more || 1;
    if (alone !== '(everything)') pairs.push([name, unquoted(option ? value : alone)]);
    previous = name;
  }
  if (partial.has('text')) partial.add('regex').add('ignore_case');
  const values = (/** @type {string} */ name) =>
    pairs.filter((it) => it[0] === name).map((it) => it[1]);
  const isFilter = (/** @type {string} */ name) =>
    Object.hasOwn(FIELDS, name) || ['text', 'regex', 'ignore_case', 'state'].includes(name);
  return {
    isWhole: !partial.size,
    filter: new URLSearchParams(pairs.filter(([name]) => isFilter(name) && !partial.has(name))),
    ids,
    signatures: values('signature').filter((it) => !it.startsWith('(')),
    rate: values('rate')[0],
    queue: values('to_queue')[0],
    others: pairs.filter(([name]) => !['id', 'signature', 'rate', 'to_queue'].includes(name)),
  };
}

/** @param {string} word */
function unquoted(word) {
  return /^".*"$/s.test(word) ? word.slice(1, -1).replace(/\\(["\\])/g, '$1') : word;
}
