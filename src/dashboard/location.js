// The view, as the page's address holds it, so that a link, a reload and Back all lead to it.

export const DEFAULT_VIEW = {opened: [], filter: "", sort: "trouble", reversed: false, span: null};

// The name of the route that a URL belongs to. Anything else stays as it is.
export function routeName(text) {
  try {
    const {protocol, hostname, port} = new URL(text);
    const usual = {"http:": 80, "https:": 443}[protocol];
    return usual ? `${protocol}//${hostname}:${port || usual}` : text;
  } catch {
    return text;
  }
}

export function readView() {
  const params = new URLSearchParams(location.hash.slice(1));
  return {
    opened: params.getAll("route").map(routeName),
    filter: params.get("filter") ?? DEFAULT_VIEW.filter,
    sort: params.get("sort") ?? DEFAULT_VIEW.sort,
    reversed: params.has("reversed"),
    span: Number(params.get("span")) || DEFAULT_VIEW.span,
  };
}

// A pasted URL may hold a secret, so only its route goes into the address.
export function addressOf({opened, filter, sort, reversed, span}) {
  const params = new URLSearchParams(opened.map(name => ["route", name]));
  if (filter) params.set("filter", routeName(filter));
  if (sort !== DEFAULT_VIEW.sort) params.set("sort", sort);
  if (reversed) params.set("reversed", "1");
  if (span) params.set("span", span);
  return `#${String(params).replaceAll("%3A", ":").replaceAll("%2F", "/")}`;
}

// Makes `link` lead to a route's open row. With no route, it is plain text.
export function linkToRoute(link, route, {span}) {
  if (route) link.href = addressOf({...DEFAULT_VIEW, span, opened: [route]});
  else link.removeAttribute("href");
}
