"""A port that is taken. The service as its holder is checked on the emulated board."""

from support import AS_NOBODY, failure


def test_the_message_names_the_holder(daemon):
    agent = daemon()
    assert f"port 8080 is in use by pyagent (process {agent.pid} of root); stop it" in failure()


def test_a_holder_that_cannot_be_seen_is_not_guessed(daemon):
    daemon()
    assert "cannot see (`sudo lsof -i :8080` names it)" in failure(before=AS_NOBODY)


def test_daq_names_the_holder_too(daemon):
    agent = daemon("-p", 8081)
    with open("meter.csv", "w") as file:
        file.write("Time (s),Power (W)\n0,1\n0.001,1\n0.002,1\n")
    assert f"(process {agent.pid} of root)" in failure("daq", "--device", "replay", "meter.csv")
