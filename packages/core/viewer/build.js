// Writes the bundle that the Python package ships. With --check, fails if that one is stale.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { build } from "esbuild";

const BUNDLED = ["preact", "@dagrejs/dagre"];
const licences = BUNDLED.map(
  (name) => `${name}:\n${readFileSync(`node_modules/${name}/LICENSE`, "utf8").trim()}`,
);

const { outputFiles } = await build({
  entryPoints: [
    { in: "src/main.tsx", out: "viewer" },
    { in: "src/styles/index.css", out: "viewer" },
  ],
  outdir: "../src/spanloom/_viewer/bundle",
  bundle: true,
  minify: true,
  target: "es2023",
  legalComments: "none",
  footer: { js: `/*\n${licences.join("\n\n").replaceAll("\r", "")}\n*/` },
  write: false,
});

for (const { path, text } of outputFiles) {
  if (!process.argv.includes("--check")) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, text);
  } else if (readFileSync(path, "utf8") !== text) {
    console.error(`${path} is stale: run "npm run build", and commit the result`);
    process.exitCode = 1;
  }
}
