"""Reads what `oarlock jobs describe --json` prints."""


def tasks_of(job, attempt=-1):
    return {task["name"]: task for task in job["attempts"][attempt]["tasks"]}


def cause_of(job, attempt=-1):
    return job["attempts"][attempt]["failure"]["cause"]


def agent_pid_of(job):
    (host,) = job["attempts"][-1]["hosts"]
    return host["agent_pid"]
