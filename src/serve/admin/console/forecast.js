// The hit ratio to expect with less or more memory.

import { byId, element, keyed, write } from "./dom.js";
import { bytes, percent } from "./format.js";

/** @import { Status } from "./types.js" */

/** @param {Status} status */
export function showForecast({ forecast, memory }) {
  const sizes = forecast ?? [];
  byId("forecast", HTMLElement).hidden = !sizes.length;
  const items = keyed(byId("forecast-sizes", HTMLElement), Object.keys(sizes), () =>
    element("div", {}, element("dt"), element("dd")),
  );
  sizes.forEach(({ memory_bytes: size, hit_ratio: ratio }, index) => {
    write(items[index].children[0], `${bytes(size)}${size === memory.max_bytes ? " (now)" : ""}`);
    write(items[index].children[1], percent(ratio));
  });
}
