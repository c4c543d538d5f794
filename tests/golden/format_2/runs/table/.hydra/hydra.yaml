hydra:
  run:
    dir: /example/format_2/runs/table
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: "Train a classifier on imbalanced data. For example:\n\n  python train.py\
      \ sampler=priority trainer.devices=2 trainer.accelerator=cpu\n  python train.py\
      \ sampler=balanced preview=true\n  python train.py data=table data.path=claims.csv\
      \ data.label=fraud sampler=ratio\n  python train.py -m data=digits_binary sampler=ratio\
      \ sampler.ratio=1,3,9 seed=0,1,2\n"
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    formatters:
      simple:
        format: '[%(asctime)s][HYDRA] %(message)s'
    handlers:
      console:
        class: logging.StreamHandler
        formatter: simple
        stream: ext://sys.stdout
    root:
      level: INFO
      handlers:
      - console
    loggers:
      logging_example:
        level: DEBUG
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: RUN
  searchpath: []
  callbacks:
    sweep_report:
      _target_: lightning_sampling.app.sweep.SweepReport
  output_subdir: null
  overrides:
    hydra:
    - hydra.run.dir=/example/format_2/runs/table
    - hydra.mode=RUN
    task:
    - model.net.hidden=[4]
    - trainer.accelerator=cpu
    - data.global_batch_size=8
    - data=table
    - data.path=claims.csv
    - data.label=fraud
    - data.id=claim
    - sampler=priority
    - trainer.max_epochs=2
  job:
    name: train
    chdir: null
    override_dirname: data.global_batch_size=8,data.id=claim,data.label=fraud,data.path=claims.csv,data=table,model.net.hidden=[4],sampler=priority,trainer.accelerator=cpu,trainer.max_epochs=2
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /example/format_2/runs/inputs
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /example/new/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: /example/format_2/runs/table
    choices:
      experiment: null
      logger: csv
      callbacks: default
      data: table
      model: mlp
      sampler: priority
      trainer: default
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: default
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
