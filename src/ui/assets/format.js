// Numbers and times for people. Every time is UTC, as on the command line.

/** @import { Destination } from './types.js' */

export const PAST_TENSE = {
  replay: 'replayed',
  dismiss: 'dismissed',
  reopen: 'reopened',
  erase: 'erased',
};

/** @param {number} value */
export function number(value) {
  return value.toLocaleString('en-US');
}

/** @param {number} value @param {string} noun */
export function counted(value, noun) {
  return `${number(value)} ${noun}${value === 1 ? '' : 's'}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power && 1)} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

/** `2026-12-31 14:05:07`, which the time filters take. @param {string | number} time */
export function clock(time) {
  return new Date(time).toISOString().slice(0, -5).replace('T', ' ');
}

/** @param {number} seconds */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [
    [86400, 'd'],
    [3600, 'h'],
    [60, 'min'],
  ];
  const [length, name] = units.find(([length]) => seconds >= length) ?? [1, 's'];
  return `${number(Math.floor(seconds / length))} ${name}`;
}

/** @param {string} time */
export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  if (seconds < -60) return `in ${duration(-seconds)}`;
  // "1 d ago" would cover both last night and the night before.
  const isYesterday = seconds >= 86400 && seconds < 2 * 86400;
  return `${isYesterday ? `${Math.floor(seconds / 3600)} h` : duration(Math.max(seconds, 0))} ago`;
}

/** @param {Destination} to */
export function destination(to) {
  return to.queue === undefined ? `exchange ${to.exchange || '(default)'}` : `queue ${to.queue}`;
}

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
