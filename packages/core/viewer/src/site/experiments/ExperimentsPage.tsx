// The list of experiments, or two of them compared. spanloom-evals works out both.

import { Comparison } from "../../comparison/Comparison";
import type { ComparisonView } from "../../data/types";
import { Link } from "../../parts/Link";
import { Pending } from "../../parts/loading";
import { listed, type Route } from "../../route";
import { ask } from "../api";
import { FIRST_PAGE, picked } from "../filters/query";
import { Paging } from "../lists";
import { useOffered } from "../offered";
import { usePlace, useScreen } from "../screen";
import { Download } from "./Download";
import { EVERY_MS, ExperimentList } from "./ExperimentList";

export function ExperimentsPage({ route }: { route: Route }) {
  const offered = useOffered();
  if (offered && !offered.includes("experiments")) {
    return (
      <div class="welcome">
        <h2>Experiments need spanloom-evals</h2>
        <p>Install that package where the server runs, and start the server again.</p>
      </div>
    );
  }
  if (!offered) return <Pending of={{}} />;
  if (route.old && route.new) return <Compared route={route} />;
  return <ExperimentList route={route} />;
}

function Compared({ route }: { route: Route }) {
  const filters = picked(route, ["project"]);
  const sides = picked(route, ["old", "new", "within"]);
  const options = { ...sides, from_run: route.from_run, skip: listed(route.after).at(-1) };
  const loaded = useScreen<ComparisonView>("comparison", filters, options, EVERY_MS);
  const place = usePlace(["comparison", filters, options], loaded);
  const load = async () => ({
    text: await ask<string>("ui/screens/comparison_file", { ...filters, ...sides }),
    notes: [],
  });
  const actions = (
    <>
      <Link to={{ old: route.new, new: route.old, ...FIRST_PAGE }}>Swap</Link>
      <Link to={{ old: undefined, new: undefined, ...FIRST_PAGE }}>Choose others</Link>
      <Download name="comparison.html" load={load}>
        Download
      </Download>
    </>
  );
  if (!loaded.value) return <Pending of={loaded} />;
  return (
    <div class="sheet" {...place}>
      <Comparison view={loaded.value} actions={actions} hasRuns />
      <Paging route={route} next={loaded.value.next} />
    </div>
  );
}
