audit:
  image: python:3.11
  script:
    - pip install -r requirements.txt # Pins fuaudit.
    - >-
      fuaudit attack models/old.pt models/new.pt --config fuaudit.toml
      --json result.json --report report.pdf --report junit.xml
  artifacts:
    when: always
    paths: [result.json, report.pdf]
    reports:
      junit: junit.xml
