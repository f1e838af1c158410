// Reads a list of ids as people paste it.

/**
 * One id a line. A composite key's parts are separated by tabs, as a spreadsheet copies them, or else
 * by commas. Parts stay text, since a number would lose digits.
 * @param {string} text
 * @param {number} columns How many the key has.
 */
export function parseIds(text, columns) {
  return text.split("\n").flatMap((line, index) => {
    if (!line.trim()) return [];
    const parts = columns > 1 ? line.split(line.includes("\t") ? "\t" : ",") : [line];
    return [{ line: index + 1, parts: parts.map((part) => part.trim()) }];
  });
}
