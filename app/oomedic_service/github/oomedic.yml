# Lets oomedic run an investigation on one of this repository's self-hosted runners.
# The service starts it and reads its artifact. It must be on the default branch.
#
# Repository variables, both optional:
#   OOMEDIC_SOURCE  Where pip finds oomedic: a git+https URL with a commit, or a wheel's path.
#                   Without it, `oomedic` must be on the runner's PATH.
#   OOMEDIC_FLAGS   More flags for `oomedic investigate`, such as --pass-env HF_TOKEN.
name: oomedic
run-name: oomedic ${{ inputs.key }}

on:
  workflow_dispatch:
    inputs:
      key:
        description: The name by which the service finds this run
        required: true
      labels:
        description: The runner's labels, as a JSON list
        required: true
      minutes:
        description: The job's time limit
        required: true
      job:
        description: What to investigate, as JSON
        required: true

permissions:
  contents: read

# If a dispatch is repeated, the second run waits, and the service cancels it.
concurrency: oomedic-${{ inputs.key }}

jobs:
  investigate:
    runs-on: ${{ fromJSON(inputs.labels) }}
    timeout-minutes: ${{ fromJSON(inputs.minutes) }}
    defaults:
      run:
        shell: bash
    steps:
      - name: Find oomedic
        env:
          SOURCE: ${{ vars.OOMEDIC_SOURCE }}
        run: |
          cd "$RUNNER_TEMP"
          rm -rf oomedic
          mkdir -p oomedic/result oomedic/bin
          fail() { echo "error: $1" | tee oomedic/result/runner.log >&2; exit 1; }
          if [ -z "$SOURCE" ]; then
            found=$(command -v oomedic) || fail "oomedic is not on this runner's PATH, and OOMEDIC_SOURCE is not set"
          else
            # A bare name would install whoever's package has it.
            [[ $SOURCE == /* || $SOURCE == *://* ]] || fail "OOMEDIC_SOURCE must be a URL or an absolute path"
            python3 -m venv oomedic/venv
            # NVIDIA's images constrain pip to their own versions.
            PIP_CONSTRAINT='' oomedic/venv/bin/pip install --quiet -- "$SOURCE" || fail "pip could not install OOMEDIC_SOURCE"
            found=$PWD/oomedic/venv/bin/oomedic
          fi
          ln -s "$found" oomedic/bin/oomedic

      # Only this step has the token, and nothing stores it, so the tests cannot read it.
      - name: Fetch the history
        env:
          TOKEN: ${{ github.token }}
          COMMITS: ${{ fromJSON(inputs.job).commit }} ${{ fromJSON(inputs.job).failed }} ${{ fromJSON(inputs.job).base }}
        run: |
          cd "$RUNNER_TEMP"
          url=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY.git
          basic=$(printf 'x-access-token:%s' "$TOKEN" | base64 | tr -d '\n')
          export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="http.$url.extraHeader"
          export GIT_CONFIG_VALUE_0="Authorization: Basic $basic"
          read -ra commits <<< "$COMMITS"
          git init --quiet --bare oomedic/repository
          git --git-dir=oomedic/repository config remote.origin.url "$url"
          git --git-dir=oomedic/repository fetch --quiet -- "$url" "${commits[@]}" '+refs/tags/*:refs/tags/*'

      # The job is read from the event's file. As a variable, it would be printed in this log.
      - name: Investigate
        env:
          FLAGS: ${{ vars.OOMEDIC_FLAGS }}
        run: |
          cd "$RUNNER_TEMP"
          read -ra flags <<< "$FLAGS"
          trap 'mv oomedic/runner.log oomedic/result/' EXIT
          oomedic/bin/oomedic investigate --repo oomedic/repository --out oomedic/result "${flags[@]}" 2>&1 |
            tee oomedic/runner.log

      - name: Upload the result
        if: always()
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: oomedic-result
          path: ${{ runner.temp }}/oomedic/result
          retention-days: 7
