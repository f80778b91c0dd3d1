// Places a graph's boxes and lines, with dagre.
import dagre from "@dagrejs/dagre";
import type { Graph, Vertex } from "../data/types";

interface Point {
  x: number;
  y: number;
}

export interface Box extends Point {
  width: number;
  height: number;
}

export interface Layout {
  width: number;
  height: number;
  boxes: Box[];
  lines: (Point & { path: string })[];
}

const LOOP_ROOM = { width: 60, height: 40 };
export const LONGEST_NAME = 30;
export const isEndpoint = (vertex: Vertex) => vertex.kind === "start" || vertex.kind === "end";

export function layOut(graph: Graph, names: string[], rankdir: "LR" | "TB"): Layout {
  const drawing = new dagre.graphlib.Graph();
  drawing.setGraph({ rankdir, nodesep: 26, ranksep: 26, marginx: 18, marginy: 14 });
  graph.vertices.forEach((vertex, place) => {
    const letters = Math.min(names[place]?.length ?? 0, LONGEST_NAME);
    const box = { width: Math.max(letters * 7.8 + 62, 168), height: 48 };
    drawing.setNode(`${place}`, isEndpoint(vertex) ? { width: 52, height: 24 } : box);
  });
  for (const { source, target } of graph.edges) {
    const room = source === target ? LOOP_ROOM : { width: 26, height: 10 };
    drawing.setEdge(`${source}`, `${target}`, { ...room, labelpos: "c" });
  }
  dagre.layout(drawing);
  const { width = 1, height = 1 } = drawing.graph();
  return {
    width,
    height,
    boxes: graph.vertices.map((_, place) => drawing.node(`${place}`) as Box),
    lines: graph.edges.map(({ source, target }) => {
      if (source === target) return loop(drawing.node(`${source}`) as Box, rankdir);
      const { x = 0, y = 0, points = [] } = drawing.edge(`${source}`, `${target}`);
      return { x, y, path: curve(points) };
    }),
  };
}

/** An edge from a box to itself. dagre leaves room for it, but its points miss the box. */
function loop({ x, y, width, height }: Box, rankdir: "LR" | "TB"): Point & { path: string } {
  if (rankdir === "TB") {
    const right = x + width / 2;
    return { x: right + 26, y: y + 4, path: `M${right} ${y - 10}c36 -14 36 34 0 20` };
  }
  const bottom = y + height / 2;
  return { x, y: bottom + 46, path: `M${x + 12} ${bottom}c14 36 -38 36 -24 0` };
}

function curve(points: Point[]): string {
  const steps = points.map(({ x, y }, place) => {
    const next = points[place + 1];
    if (place === 0 || !next) return `${place ? "L" : "M"}${x} ${y}`;
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return steps.join("");
}
