// fetch.mjs METHOD URL: one request, with Node's default settings.
const [method, url] = process.argv.slice(2);
const reply = await fetch(url, { method, signal: AbortSignal.timeout(60_000) });
const decision = reply.headers.get("callward-decision") ?? "";
console.log(JSON.stringify({ status: reply.status, decision, body: await reply.text() }));
