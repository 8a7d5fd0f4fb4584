site_name: closeknit
site_description: A topology-aware GPU gang scheduler for Kubernetes
site_dir: build/site
use_directory_urls: false  # So that the site also works from a folder, with no server.
theme: {name: readthedocs, highlightjs: false}
hooks: [manual/hooks.py]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
- Home: index.md
- Tutorial: tutorial.md
- Guides:
  - guides/submit.md
  - guides/teams.md
  - guides/drain.md
  - guides/book.md
  - guides/usage.md
  - guides/kueue.md
  - guides/install.md
- Reference:
  - reference/commands.md
  - reference/policy.md
  - reference/booking.md
  - reference/keys.md
  - reference/metrics.md
  - reference/codes.md
  - jobs.md
  - kinds.md
  - constraints.md
  - resizing.md
  - examples/README.md
  - commands.md
  - topology.md
  - dashboard.md
  - history.md
  - simulating.md
  - install.md
  - operating.md
  - security.md
  - metrics.md
  - health.md
  - autoscaling.md
  - kueue.md
  - migrating.md
  - volcano.md
- Concepts:
  - scheduling.md
  - policy.md
  - bookings.md
  - starts.md
  - bandwidth.md
  - faults.md
  - availability.md
  - architecture.md
  - performance.md
  - comparison.md
  - sandbox.md
  - e2e.md
  - glossary.md
- CONTRIBUTING.md
