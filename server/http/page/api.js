// Calls to the server that sent the page. Paths are relative, so a proxy may add a prefix.

let authorization = {};

/** Sends this API key from now on. It is stored nowhere. */
export function useKey(key) {
  authorization = key ? { Authorization: `Bearer ${key}` } : {};
}

/** A refusal is thrown as an Error with its `status`. */
async function send(path, body, signal) {
  const post = { method: "POST", headers: { ...authorization, "Content-Type": "application/json" } };
  const options = body ? { ...post, body: JSON.stringify(body), signal } : { headers: authorization };
  const response = await fetch(path, options).catch((cause) => {
    throw new Error("The server cannot be reached.", { cause });
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null); // A proxy's may not be JSON.
  const message = refusal?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function sampleDocument() {
  return (await send("page/sample.txt")).text();
}

export async function serverInfo() {
  return (await send("server_info")).json();
}

/** The text of each of the prompt's tokens. */
export async function tokenTexts(prompt, signal) {
  const response = await send("tokenize", { ...prompt, return_token_strs: true }, signal);
  return (await response.json()).token_strs;
}

/** Yields the chunks of a streamed chat. The last has `usage`, `cache` and `timing`. */
export async function* chat(request, signal) {
  const body = { ...request, stream: true, stream_options: { include_usage: true } };
  const response = await send("v1/chat/completions", body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection closed before the answer ended.");
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop();
    for (const event of events) {
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
