// Deaths over time, stacked by cause. A drag, or the arrow keys and Enter, zooms in.

import { fill, h, svg } from './dom.js';
import { clock, counted, duration, number } from './format.js';
import { card } from './parts.js';
import { currentFilter, filtered, go } from './place.js';

/** @import { Report } from './types.js' */

const COLOURS = 6;
const TICK_SECONDS = [
  1, 5, 15, 60, 300, 900, 1800, 3600, 10800, 21600, 43200, 86400, 172800, 604800,
];
const PIXELS_PER_TICK = 140;

/** The class that colours the group at `rank`. @param {number} rank */
export function colour(rank) {
  return rank < COLOURS ? `series-${rank}` : 'series-rest';
}

/** @param {number[]} counts @param {number} rank */
export function sparkline(counts, rank) {
  const peak = Math.max(...counts, 1);
  const bars = counts.map((count, at) =>
    count ? `M${at} 20v-${Math.max((count / peak) * 20, 2)}h1V20z` : '',
  );
  const box = {
    class: `spark ${colour(rank)}`,
    viewBox: `0 0 ${counts.length} 20`,
    preserveAspectRatio: 'none',
    'aria-hidden': 'true',
  };
  return svg('svg', box, svg('path', { d: bars.join('') }));
}

/** @param {Report} report */
export function timeline(report) {
  const { bucket_seconds: width, buckets } = report.timeline;
  const [start = 0, end = 0] = report.counted.map((time) => Date.parse(time));
  if (start >= end) return null;
  const barStart = (/** @type {number} */ bucket) =>
    Date.parse(report.timeline.start) + bucket * width * 1000;
  // The filters can cut the first and the last bar short.
  const edge = (/** @type {number} */ bucket) => Math.max(start, Math.min(end, barStart(bucket)));
  const peak = Math.max(...report.counts, 1);
  const hint = `Each bar is ${duration(width)}, in UTC. Drag to zoom.`;
  const readout = h('span', { class: 'muted', 'aria-live': 'polite' }, hint);
  const brush = svg('rect', { class: 'brush', y: 0, height: 100, width: 0 });
  const plot = svg(
    'svg',
    { viewBox: `0 0 ${buckets} 100`, preserveAspectRatio: 'none' },
    stacks(report, peak),
    brush,
  );
  const chart = h(
    'div',
    {
      class: 'chart',
      id: 'chart',
      tabindex: 0,
      role: 'application',
      'aria-label': 'Timeline: arrows move, Shift selects, Enter zooms',
    },
    report.count > 0 && h('span', 'peak muted', number(peak)),
    plot,
  );

  const latest = report.count ? report.counts.findLastIndex(Boolean) : buckets - 1;
  let [anchor, cursor, dragging] = [latest, latest, false];
  const span = () =>
    /** @type {const} */ ([Math.min(anchor, cursor), Math.max(anchor, cursor) + 1]);
  const point = (/** @type {number} */ bucket, /** @type {boolean} */ extend) => {
    cursor = Math.max(0, Math.min(buckets - 1, bucket));
    if (!extend) anchor = cursor;
    const [from, to] = span();
    brush.setAttribute('x', String(from));
    brush.setAttribute('width', String(to - from));
    const count = report.counts.slice(from, to).reduce((sum, one) => sum + one, 0);
    fill(
      readout,
      `${clock(edge(from))} to ${clock(edge(to))}: `,
      h('strong', '', counted(count, 'message')),
    );
  };
  const rest = () => {
    dragging = false;
    brush.setAttribute('width', '0');
    fill(readout, hint);
  };
  const zoom = (/** @type {number} */ from, /** @type {number} */ to) =>
    edge(from) < edge(to) &&
    go(filtered('/', { since: clock(edge(from)), until: clock(edge(to)) }));
  const widen = () => {
    const [since, until] = [Math.max(0, start - (end - start)), end + (end - start)];
    const isPast = until < Date.parse(report.now);
    go(filtered('/', { since: clock(since), until: isPast ? clock(until) : null }));
  };
  const under = (/** @type {PointerEvent} */ event) => {
    const box = plot.getBoundingClientRect();
    return Math.floor(((event.clientX - box.left) / box.width) * buckets);
  };
  chart.addEventListener('pointerdown', (event) => {
    dragging = event.button === 0;
    chart.setPointerCapture(event.pointerId);
    point(under(event), false);
  });
  chart.addEventListener('pointermove', (event) => point(under(event), dragging));
  chart.addEventListener('pointerup', () => dragging && zoom(...span()));
  for (const name of ['pointerleave', 'pointercancel', 'blur']) chart.addEventListener(name, rest);
  chart.addEventListener('keydown', (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -buckets, End: buckets }[event.key];
    if (step) point(cursor + step, event.shiftKey);
    else if (event.key === 'Enter') zoom(...span());
    else if (event.key === 'Escape') rest();
    else return;
    event.preventDefault();
  });

  const zoomOut =
    (currentFilter().has('since') || currentFilter().has('until')) &&
    h('button', { class: 'quiet', id: 'zoom-out', onclick: widen }, 'Zoom out');
  return card(
    'Dead letters over time',
    [readout, zoomOut],
    chart,
    axis(barStart(0) / 1000, barStart(buckets) / 1000),
  );
}

/** Drawn as running totals from the back, so that the smallest bar can be given a visible height. @param {Report} report @param {number} peak */
function stacks(report, peak) {
  let totals = report.counts.map(() => 0);
  const layers = report.groups
    .slice(0, COLOURS)
    .map((group) => (totals = totals.map((sum, at) => sum + (group.counts[at] ?? 0))));
  const shape = (/** @type {number[]} */ heights) =>
    heights
      .map((count, at) =>
        count ? `M${at + 0.08} 100v-${Math.max((count / peak) * 100, 1.5)}h.84V100z` : '',
      )
      .join('');
  const hasRest = report.group_count > layers.length;
  const all = hasRest ? [...layers, report.counts] : layers;
  return all
    .map((heights, rank) => svg('path', { class: colour(rank), d: shape(heights) }))
    .reverse();
}

/** @param {number} start In seconds. @param {number} end */
function axis(start, end) {
  const least = ((end - start) * PIXELS_PER_TICK) / innerWidth;
  const step =
    TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / 604800) * 604800;
  /** @type {HTMLElement[]} */
  const labels = [];
  for (let time = Math.ceil(start / step) * step; time < end - least / 2; time += step) {
    const [day = '', hour = ''] = clock(time * 1000).split(' ');
    const text = time % 86400 ? hour.slice(0, step < 60 ? 8 : 5) : day;
    const label = h('span', '', labels.length === 0 && text !== day ? `${day} ${text}` : text);
    label.style.left = `${((time - start) / (end - start)) * 100}%`;
    labels.push(label);
  }
  return h('div', 'axis muted', labels);
}
