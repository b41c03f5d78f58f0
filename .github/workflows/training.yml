name: Training

on: pull_request

permissions: {}

concurrency:
  group: training-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  SUITES: suites/wine.toml suites/digits.toml

jobs:
  measure:
    # This job runs the pull request's code: keep it on GitHub's runners, with a token that reads.
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUNNER: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          # The pull request merged into its base, which is then HEAD^1.
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install each side's dependencies
        id: install
        run: |
          pip install tox tox-uv
          tox -e bench --notest
          git worktree add --detach "$RUNNER_TEMP/base" 'HEAD^1'
          tox -c "$RUNNER_TEMP/base" -e bench --notest
      - name: Run the suites and their checks
        run: |
          read -ra suites <<< "$SUITES"
          tox -e bench -- "${suites[@]}" --label "$RUNNER" --out "$RUNNER_TEMP/results/reports"
      - name: Compare with the base
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: |
          read -ra suites <<< "$SUITES"
          mkdir -p "$RUNNER_TEMP/comment"
          .tox/bench/bin/harness compare "${suites[@]}" --seeds 30 --out "$RUNNER_TEMP/results" \
            --base 'HEAD^1' --base-python "$RUNNER_TEMP/base/.tox/bench" |
            tee -a "$GITHUB_STEP_SUMMARY" "$RUNNER_TEMP/comment/$RUNNER.md"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: comment-${{ matrix.runner }}
          path: ${{ runner.temp }}/comment
          overwrite: true
      # Reports name columns and classes, so they are uploaded only on request.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && vars.UPLOAD_TRAINING_REPORTS == 'true' }}
        with:
          name: results-${{ matrix.runner }}
          path: ${{ runner.temp }}/results
          overwrite: true

  comment:
    # This job can write, so it checks nothing out and runs nothing of the pull request's.
    needs: measure
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    permissions:
      pull-requests: write
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: comment-*
          path: comments
          merge-multiple: true
      - name: Post or update one comment for each runner
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUES: repos/${{ github.repository }}/issues
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          shopt -s nullglob
          for file in comments/*.md; do
            runner=$(basename "$file" .md)
            export MARK="<!-- training gate on $runner -->"
            [ -s "$file" ] || echo "The gate could not run. See the job's log." > "$file"
            { printf '%s\n**%s**\n\n' "$MARK" "$runner"; head -c 64000 "$file"; } > body.md
            id=$(gh api --paginate "$ISSUES/$NUMBER/comments" --jq '.[]
              | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK)))
              | .id' | tail -n 1)
            if [ -n "$id" ]; then
              gh api --silent --method PATCH "$ISSUES/comments/$id" --field body=@body.md
            else
              gh api --silent "$ISSUES/$NUMBER/comments" --field body=@body.md
            fi
          done
