# A GitHub Actions workflow, for .github/workflows/ of a project made with `latentry init`.
name: Latents

on:
  push:
    branches: [main]

concurrency: latents

jobs:
  build:
    runs-on: ubuntu-latest
    env:
      # The store must outlive the runner, or every build starts again at 1.0.0.
      LATENTRY_STORE: s3://my-bucket/latentry
      AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
      AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # Write requirements.txt with the line: latentry[s3] @ git+URL@COMMIT
      - run: pip install -r requirements.txt
      - name: Build the set. A blocked one fails this step, and nothing is published
        run: dagster job execute -m latentry.definitions -j photos_dinov2
      - name: Say what blocked it
        if: failure()
        run: latentry report photos_dinov2
