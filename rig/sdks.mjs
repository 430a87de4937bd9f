// Takes turns from a proxy with each SDK's own helpers, as a program built on that SDK would.
//
// Standard input is {url, apiKey, turns: [{sdk, model, stream}]}. Standard output has a result for each turn:
// {text, thought, calls: [[name, arguments]]}, or {error} where the SDK reported one.

import { text as readText } from "node:stream/consumers";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { ChatOpenAI } from "@langchain/openai";
import { generateText, jsonSchema, streamText } from "ai";
import OpenAI from "openai";
import OpenAI6 from "openai-6";

const { url, apiKey, turns } = JSON.parse(await readText(process.stdin));
const baseURL = `${url}/v1`;
const messages = [{ role: "user", content: "Tidy up." }];
const name = "remove";
const parameters = { type: "object", properties: { path: { type: "string" } }, required: ["path"] };

const ofType = (items, type) => items.filter((item) => item.type === type);
const joined = (items, field) => items.map((item) => item[field]).join("");

async function openaiChat(Client, model, stream) {
  const { completions } = new Client({ baseURL, apiKey, maxRetries: 0 }).chat;
  const request = { model, messages, tools: [{ type: "function", function: { name, parameters } }] };
  const completion = await (stream ? completions.stream(request).finalChatCompletion() : completions.create(request));
  const { content, tool_calls } = completion.choices[0].message;
  const calls = (tool_calls ?? []).map((call) => [call.function.name, JSON.parse(call.function.arguments)]);
  return { text: content ?? "", calls };
}

async function openaiResponses(Client, model, stream) {
  const { responses } = new Client({ baseURL, apiKey, maxRetries: 0 });
  const request = { model, input: messages, tools: [{ type: "function", name, parameters }] };
  let response;
  let textSoFar;
  if (stream) {
    const events = responses.stream(request);
    events.on("response.output_text.delta", (event) => (textSoFar = event.snapshot));
    response = await events.finalResponse();
  } else {
    response = await responses.create(request);
  }
  if (response.error) throw new Error(response.error.message);
  return {
    text: textSoFar ?? response.output_text,
    thought: joined(ofType(response.output, "reasoning").flatMap((item) => item.summary), "text"),
    calls: ofType(response.output, "function_call").map((call) => [call.name, JSON.parse(call.arguments)]),
  };
}

async function anthropic(model, stream) {
  const client = new Anthropic({ baseURL: url, apiKey, maxRetries: 0 });
  const request = { model, messages, max_tokens: 9000, tools: [{ name, input_schema: parameters }] };
  const { content } = await (stream ? client.messages.stream(request).finalMessage() : client.messages.create(request));
  return {
    text: joined(ofType(content, "text"), "text"),
    thought: joined(ofType(content, "thinking"), "thinking"),
    calls: ofType(content, "tool_use").map((call) => [call.name, call.input]),
  };
}

async function ai(model, stream) {
  const request = { model, messages, tools: { [name]: { inputSchema: jsonSchema(parameters) } }, maxRetries: 0 };
  const result = stream ? streamText({ ...request, onError() {} }) : await generateText(request);
  for await (const part of result.fullStream ?? []) {
    if (part.type === "error") throw part.error;
  }
  return {
    text: await result.text,
    thought: (await result.reasoningText) ?? "",
    calls: (await result.toolCalls).map((call) => [call.toolName, call.input]),
  };
}

async function langchain(model, stream, useResponsesApi) {
  const chat = new ChatOpenAI({ model, apiKey, useResponsesApi, maxRetries: 0, configuration: { baseURL } });
  const withTools = chat.bindTools([{ type: "function", function: { name, parameters } }]);
  let reply;
  if (stream) {
    for await (const chunk of await withTools.stream(messages)) reply = reply ? reply.concat(chunk) : chunk;
  } else {
    reply = await withTools.invoke(messages);
  }
  return { text: reply.text, calls: (reply.tool_calls ?? []).map((call) => [call.name, call.args]) };
}

const SDKS = {
  "openai chat": (model, stream) => openaiChat(OpenAI, model, stream),
  "openai responses": (model, stream) => openaiResponses(OpenAI, model, stream),
  "openai 6 chat": (model, stream) => openaiChat(OpenAI6, model, stream),
  "openai 6 responses": (model, stream) => openaiResponses(OpenAI6, model, stream),
  "anthropic messages": anthropic,
  "ai chat": (model, stream) => ai(createOpenAI({ baseURL, apiKey }).chat(model), stream),
  "ai responses": (model, stream) => ai(createOpenAI({ baseURL, apiKey })(model), stream),
  "ai messages": (model, stream) => ai(createAnthropic({ baseURL, apiKey })(model), stream),
  "langchain chat": (model, stream) => langchain(model, stream, false),
  "langchain responses": (model, stream) => langchain(model, stream, true),
};

async function take({ sdk, model, stream }) {
  try {
    return await SDKS[sdk](model, stream);
  } catch (error) {
    return { error: error.message ?? JSON.stringify(error) };
  }
}

globalThis.AI_SDK_LOG_WARNINGS = false;
console.log(JSON.stringify(await Promise.all(turns.map(take))));
