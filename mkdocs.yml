site_name: fastdiff
theme:
  name: material
hooks:
  - scripts/cli_reference.py
