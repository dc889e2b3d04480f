// Reads COCO's compressed run lengths, which go down each column of a mask and begin with zeros.

/** The start and the end of each run of ones. */
export function* runsOfOnes(counts) {
  const runs = [];
  let [place, value, weight] = [0, 0, 1];
  for (const character of counts) {
    const code = character.charCodeAt(0) - 48;
    value += (code & 31) * weight;
    weight *= 32;
    if (code & 32) continue;
    const run = value - (code & 16 ? weight : 0) + (runs.length > 2 ? runs.at(-2) : 0);
    if (runs.push(run) % 2 === 0) yield [place, place + run];
    [place, value, weight] = [place + run, 0, 1];
  }
}
