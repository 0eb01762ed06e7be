"use strict";
// Markdown as elements and text nodes. No text is ever parsed as HTML, and nothing is loaded: a picture becomes a link.
const markdown = (() => {
  const DEEPEST = 8;
  const INLINE = /\\([!-/:-@[-`{-~])|(`{1,3})(.{1,2000}?)\2|(\*\*|~~|\*|\b__|\b_)(?=[^\s*_])(.{1,2000}?)(?<=\S)\4(?<!_(?=\w))|!?\[([^\]\n]{1,500})\]\(([^\s)]{1,2000})\)/;
  const MARKS = {"**": "strong", "__": "strong", "*": "em", "_": "em", "~~": "del"};
  const FENCE = /^\s*(```+|~~~+)/, HEADING = /^(#{1,6}) +(.*)/, RULE = /^(-{3,}|\*{3,}|_{3,})\s*$/, QUOTE = /^> ?/;
  const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/, UNDER_HEAD = /^(?=.*\|)(?=.*-)[ |:-]+$/;

  function element(tag, children = [], properties = {}) {
    const made = Object.assign(document.createElement(tag), properties);
    for (const child of children) made.append(child);
    return made;
  }

  function inline(text, depth = 0) {
    const nodes = [];
    for (let found; depth < DEEPEST && (found = INLINE.exec(text)); text = text.slice(found.index + found[0].length)) {
      const [all, escaped, , code, mark, marked, label, href] = found;
      nodes.push(text.slice(0, found.index), escaped ?? (
        code ? element("code", [code]) :
        mark ? element(MARKS[mark], inline(marked, depth + 1)) :
        /^https?:\/\//i.test(href) ? element("a", [label], {href, title: href, target: "_blank", rel: "noopener noreferrer"}) : all));
    }
    return [...nodes, text];
  }

  function blocks(lines, depth) {
    const nodes = [];
    let at = 0;
    const takeWhile = belongs => {
      const start = at;
      while (at < lines.length && belongs(lines[at])) ++at;
      return lines.slice(start, at);
    };
    const row = (line, tag) => element("tr", line.trim().replace(/^\||\|$/g, "").split("|").map(cell => element(tag, inline(cell.trim()))));
    const list = first => {
      const items = [];
      for (let found; (found = ITEM.exec(lines[at] ?? "")) && !found[1] === !first;) {
        const own = lines[at++].slice(found[0].length), indent = new RegExp(`^ {1,${found[0].length}}`);
        const rest = takeWhile(line => !line.trim() || line.startsWith("  ")).map(line => line.replace(indent, ""));
        items.push(element("li", blocks([own, ...rest], depth + 1)));
      }
      return first ? element("ol", items, {start: Number(first)}) : element("ul", items);
    };
    while (takeWhile(line => !line.trim()), at < lines.length) {
      const line = lines[at];
      let found;
      if (depth < DEEPEST && QUOTE.test(line)) {
        nodes.push(element("blockquote", blocks(takeWhile(each => QUOTE.test(each)).map(each => each.replace(QUOTE, "")), depth + 1)));
      } else if (depth < DEEPEST && (found = ITEM.exec(line))) {
        nodes.push(list(found[1]));
      } else if (++at, found = FENCE.exec(line)) {
        nodes.push(element("pre", [element("code", [takeWhile(each => !each.trim().startsWith(found[1])).join("\n")])]));
        ++at;
      } else if (found = HEADING.exec(line)) {
        nodes.push(element("h" + Math.min(found[1].length + 1, 6), inline(found[2])));
      } else if (RULE.test(line)) {
        nodes.push(element("hr"));
      } else if (line.includes("|") && UNDER_HEAD.test(lines[at] ?? "")) {
        ++at;
        nodes.push(element("table", [row(line, "th"), ...takeWhile(each => each.includes("|")).map(each => row(each, "td"))]));
      } else {
        const rest = takeWhile(each => each.trim() && ![FENCE, HEADING, RULE, QUOTE, ITEM, /^\|/].some(start => start.test(each)));
        nodes.push(element("p", inline([line, ...rest].join("\n"))));
      }
    }
    return nodes;
  }

  return text => blocks(text.split(/\r?\n/), 0);
})();
