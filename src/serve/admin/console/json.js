// Takes JSON apart as text. JSON.parse would round big numbers and reorder columns named by digits.

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]/g;

/**
 * Each member's name, and its value's source.
 * @param {string} object A valid JSON object.
 */
export function members(object) {
  /** @type {Map<string, string>} */
  const found = new Map();
  let depth = 0;
  let start = 0;
  /** @type {string | undefined} */
  let name;
  for (const { 0: token, index } of object.matchAll(TOKENS)) {
    if (depth === 1) {
      if (token === ":") {
        start = index + 1;
      } else if (token === "," || token === "}") {
        if (name !== undefined) found.set(name, object.slice(start, index).trim());
        name = undefined;
      } else {
        name ??= JSON.parse(token);
      }
    }
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
  }
  return found;
}

/**
 * Each element's source.
 * @param {string} array A valid JSON array of objects.
 */
export function objects(array) {
  const found = [];
  let depth = 0;
  let start = 0;
  for (const { 0: token, index } of array.matchAll(TOKENS)) {
    if (token === "{" && depth++ === 0) start = index;
    if (token === "}" && --depth === 0) found.push(array.slice(start, index + 1));
  }
  return found;
}
