// Usage: fetch_client.js URL... The same as python_client.py, with Node's own fetch.
const replies = [];
for (const url of process.argv.slice(2)) {
  const reply = await fetch(url, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ title: "naïve ☃" }),
  });
  replies.push([reply.status, reply.headers.get("Callward-Decision"), await reply.json()]);
}
console.log(JSON.stringify(replies));
