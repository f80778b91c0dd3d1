// Vercel's AI SDK: an agent with a tool on each of two providers, and an embedding.
// The argument is the SDK's major version, or "7-legacy" for version 7's older attributes.
import { createAnthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import * as ai from "ai";
import { z } from "zod";

const version = process.argv[2];
const exporter = new OTLPTraceExporter();
const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(exporter)] });
provider.register();

const labels = { userId: "ada", sessionId: "harbour" };
let traced = {
  experimental_telemetry: { isEnabled: true, functionId: "forecaster", metadata: labels },
};
if (version.startsWith("7")) {
  const { LegacyOpenTelemetry, OpenTelemetry } = await import("@ai-sdk/otel");
  const isLegacy = version === "7-legacy";
  ai.registerTelemetry(
    isLegacy ? new LegacyOpenTelemetry() : new OpenTelemetry({ runtimeContext: true }),
  );
  const includeRuntimeContext = { userId: true, sessionId: true };
  traced = {
    runtimeContext: labels,
    telemetry: { functionId: "forecaster", includeRuntimeContext },
  };
}

const weather = ai.tool({
  description: "The weather in a city",
  inputSchema: z.object({ city: z.string() }),
  execute: async () => "sunny",
});
const agent = {
  system: "Be brief.",
  prompt: "Weather in Oslo?",
  tools: { weather },
  stopWhen: ai.stepCountIs(3),
  ...traced,
};
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });

await ai.generateText({ model: anthropic("claude-sonnet-4-5"), ...agent });
await ai.streamText({ model: openai("gpt-5"), ...agent }).consumeStream();
const model = openai.embedding("text-embedding-3-large");
await ai.embedMany({ model, values: ["Oslo"], ...traced });
await provider.shutdown();
