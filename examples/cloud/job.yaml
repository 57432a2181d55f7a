name: line
module: trainer.task
package-path: trainer
job-dir: out
args: [--train-steps, 1000]
roles:
  chief: {cpus: 0.5, memory: 200M}
  worker: {count: 2, cpus: 0.25}
