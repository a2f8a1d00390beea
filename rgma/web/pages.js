// Every page. `render({ params, signal, caller })` gives its elements, and `signal` aborts when it is left.
// A page with `under` has no tab of its own.

import { consolePage } from "./pages/console.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { livePage } from "./pages/live.js";
import { overviewPage } from "./pages/overview.js";
import { publishPage } from "./pages/publish.js";
import { tablesPage } from "./pages/tables.js";

export const PAGES = [
  { path: "", title: "Overview", render: overviewPage },
  { path: "tables", title: "Tables", render: tablesPage },
  { path: "sql", title: "SQL", render: consolePage },
  { path: "live", title: "Live", render: livePage },
  { path: "jobs", title: "Jobs", render: jobsPage },
  { path: "job", title: "Job", render: jobPage, under: "jobs" },
  { path: "publish", title: "Publish", render: publishPage },
];
