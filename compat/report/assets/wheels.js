// What the wheels settle about a card, a driver, NCCL and a model type. See compat/report/page_builds.py.
// A fact that `holds` is true, one that rules the stack out is false, and one that the wheel leaves open is null.

function capabilityOf(card) {
  const words = card.toLowerCase().match(/[rg]tx|\d+x|[a-z0-9]+/g)?.join(" ") ?? "";
  return index.card_patterns.find(([, pattern]) => new RegExp(`\\b(${pattern})\\b`).test(words))?.[0];
}

// A patch release is built like its series.
function buildOf({ torch, cuda }) {
  const alike = index.builds.filter((each) => seriesOf(each.release) === seriesOf(torch) && (cuda ? each.cuda === cuda : each.is_default));
  return alike.find(({ release }) => same(release, torch)) ?? alike[0];
}

// A driver's branch, such as 525, counts as the newest of that branch.
const isTooOld = (driver, build) => driver && build?.oldest_driver && compareVersions(`${driver}.999`, build.oldest_driver) < 0;

function fitOf(build, { card, driver }) {
  const facts = present([card && build.cards[capabilityOf(card)], driver && (isTooOld(driver, build) ? build.old_driver : build.new_driver)]);
  return facts.map(({ holds, text }) => ({ holds, text: text.replace("CARD", () => card).replace(/000$|999$/, driver) }));
}

const canRun = (build, question) => build && fitOf(build, question).every(({ holds }) => holds);

function ncclFact({ torch, nccl }, { nccl: pinned, loads }) {
  if (loads?.refused && compareVersions(nccl, loads.refused) <= 0) {
    const seen = same(nccl, loads.refused) ? "" : `, as with ${loads.refused}`;
    return { holds: false, text: `torch ${torch} does not load with NCCL ${nccl} (${loads.error}${seen})` };
  }
  if (!loads || !between(nccl, [loads.oldest, loads.newest])) return { holds: null, text: `it is not known whether torch ${torch} loads NCCL ${nccl}` };
  return { holds: true, text: `torch ${torch} loads NCCL ${nccl} in place of its own ${pinned}; no collective has run with it` };
}

function modelFact(type, release = ABSENT) {
  if (!type || release === ABSENT || compareVersions(release, index.newest_transformers) > 0) return null;
  const hasType = index.model_types[type].spans.some(([first, last]) => between(baseOf(release), [first, last ?? baseOf(release)]));
  return !hasType && { about: "model", holds: false, text: `transformers ${release} does not have the model type ${type}` };
}

// Returns the facts, and whether some wheel is left that only `compat check` can judge, as one built for another CUDA.
function wheelFacts(question, stack) {
  const { pins, labels } = question;
  const facts = present([modelFact(question.options.model, stack.transformers)]);
  if ((pins.torch ?? ABSENT) === ABSENT) return { facts };
  const build = !question.build && buildOf(pins);
  for (const { holds, text } of build ? fitOf(build, question) : []) facts.push({ about: "gpu", holds, text: `torch ${pins.torch}${text}` });
  const isFromPip = question.explicit.has("nccl") || question.names.some((name) => name.startsWith("nvidia-nccl-cu")); // conda's torch has its own
  if (isFromPip && build?.nccl && pins.nccl && !same(pins.nccl, build.nccl)) facts.push({ about: "nccl", ...ncclFact(pins, build) });
  const linked = index.linked_cuda.filter(([name, version, cuda]) => cuda && seriesOf(pins[name] ?? ABSENT) === seriesOf(version));
  const isForOtherCuda = linked.some(([, , cuda]) => !(pins.cuda ?? build?.cuda)?.startsWith(cuda));
  const isForeign = isForOtherCuda || Object.values(labels).some((label) => label !== labels.torch);
  const hasArmHost = new RegExp(index.arm_host, "i").test(question.card ?? ""); // the wheels here are for x86-64
  return { facts, build, isUnsettled: isForeign || hasArmHost || Boolean(!build && (question.card || question.driver)) };
}
