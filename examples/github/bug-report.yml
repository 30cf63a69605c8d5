# Copy to .github/ISSUE_TEMPLATE/, and put the address of envsnap's repository for OWNER/REPO.
name: Bug report
description: Something crashes, hangs or answers wrongly
labels: [bug]
body:
  - type: textarea
    id: bundle
    attributes:
      label: envsnap bundle
      description: |
        Run the command that fails under envsnap, then drop `bundle.zip` here.

        ```sh
        uvx --from git+https://github.com/OWNER/REPO envsnap capture -- vllm serve MODEL
        ```

        For a server that is running already, use `envsnap attach PID`, `--container NAME` or
        `--pod NAME` in place of `capture`.

        Secrets and personal details are removed, as far as they can be recognised. Read
        `envsnap show --all bundle.zip` first: GitHub uploads a file as soon as it is dropped,
        and anyone can download it.
    validations:
      required: true
  - type: textarea
    id: expected
    attributes:
      label: What did you expect, and what happened?
    validations:
      required: true
