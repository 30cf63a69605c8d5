# Copy to .github/workflows/. Posts the summary of a bundle that is attached to an issue.
# It only reads the bundle: never add `envsnap replay` here, which runs a stranger's code.
# Issue text is read from the event's file, and is never pasted into a script by an expression.
name: envsnap summary

on:
  issues:
    types: [opened]
  issue_comment:
    types: [created]

permissions: {}

jobs:
  # This job opens the stranger's file, so its token has no rights.
  read:
    if: >-
      !github.event.issue.pull_request
      && contains(github.event.comment.body || github.event.issue.body, '.zip')
    runs-on: ubuntu-latest
    timeout-minutes: 5
    outputs:
      summary: ${{ steps.summarise.outputs.summary }}
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install envsnap
        env:
          # A repository variable, such as https://github.com/OWNER/REPO@COMMIT. The package that
          # is called "envsnap" on the package index is an unrelated project.
          ENVSNAP_GIT_URL: ${{ vars.ENVSNAP_GIT_URL }}
        run: python -m pip install "git+${ENVSNAP_GIT_URL:?set this repository variable}"
      - name: Summarise the first bundle that is attached
        id: summarise
        shell: python
        run: |
          import base64, json, os, re, subprocess

          with open(os.environ["GITHUB_EVENT_PATH"], encoding="utf-8") as file:
              event = json.load(file)
          text = (event.get("comment") or event["issue"])["body"] or ""
          server = re.escape(os.environ["GITHUB_SERVER_URL"])
          links = re.findall(server + r"/user-attachments/files/\d+/[\w.-]{1,200}\.zip", text, re.A)
          for link in links[:5]:
              shown = subprocess.run(["envsnap", "show", "--markdown", link], capture_output=True)
              if shown.returncode == 0:
                  with open(os.environ["GITHUB_OUTPUT"], "a") as output:
                      print("summary=" + base64.b64encode(shown.stdout).decode(), file=output)
                  break

  post:
    needs: read
    if: needs.read.outputs.summary != ''
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions:
      issues: write
    steps:
      - name: Comment
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          ISSUE: ${{ github.event.issue.number }}
          SUMMARY: ${{ needs.read.outputs.summary }}
        run: printf %s "$SUMMARY" | base64 --decode | gh issue comment "$ISSUE" --body-file -
