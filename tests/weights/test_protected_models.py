"""Encrypted and signed models: who can run them, and where their keys never go."""

import zipfile
from dataclasses import replace

import numpy as np
import pytest

from ringcheck import InputError, StatusError, open_device, open_session
from ringcheck.convert.artifact import container
from ringcheck.convert.encryption import read_key
from ringcheck.convert.network import Network
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models.block import BusError, Event, ResetKind
from ringcheck_models.data_mover import decoder
from ringcheck_protocol.registers import KEYS_BASE, KeyStoreRegisters
from support.command_line import assert_refused, ringcheck
from support.firmware import platform_file
from support.manual import ROOT
from support.model_keys import KeyFiles, convert_to
from support.small_models import Sample, split_network
from support.tflite_builder import Network as Builder
from support.tflite_builder import to_tflite


def holds(data, secret):
    """Any word of it, as bytes or as a number in text."""
    words = [secret[at : at + 4] for at in range(0, len(secret), 4)]
    numbers = [int.from_bytes(word, "little") for word in words]
    texts = [secret[:4].hex(), *(f"{n:{form}}" for n in numbers for form in ("x", "d", ","))]
    return any(each in data for each in (*words, *map(str.encode, texts)))


def test_it_runs_with_its_keys_and_converts_to_the_same_bytes(tmp_path, sample, keys, protected):
    output = tmp_path / "y.npy"
    ran = ringcheck("infer", protected, *sample.given, *keys.opening, "--output", output)
    assert ran.status == 0, ran
    np.testing.assert_array_equal(np.load(output), sample.expected)
    again = convert_to(tmp_path / "again.tflite", sample.path, *keys.protecting)
    assert again.read_bytes() == protected.read_bytes()
    report = ringcheck("inspect", protected, "--json").json
    assert (report["encrypted"], len(report["signer"])) == (True, 64)


def test_a_wrong_or_missing_key_is_named(tmp_path, sample, protected):
    assert_refused(ringcheck("infer", protected, *sample.given), protected, "no key was given")
    other = KeyFiles(tmp_path, "other").key
    ran = ringcheck("infer", protected, *sample.given, "--key", other)
    assert_refused(ran, f"{other}: is the wrong key")


def test_only_the_trusted_signature_will_do(tmp_path, sample, keys):
    plain = convert_to(tmp_path / "plain.tflite", sample.path)
    foreign = convert_to(tmp_path / "foreign.tflite", plain, "--sign", KeyFiles(tmp_path, "x").pem)
    ours = convert_to(tmp_path / "ours.tflite", foreign, "--sign", keys.pem)
    body, manifest, version = container.unsealed(ours.read_bytes(), "ours")
    changed, renamed = tmp_path / "changed.tflite", tmp_path / "renamed.tflite"
    changed.write_bytes(container.sealed(body[:-1] + bytes([body[-1] ^ 1]), manifest))
    renamed.write_bytes(container.sealed(body, manifest.replace(b'"t0"', b'"t9"'), version))
    with open_device() as device:
        for path, cause in {
            sample.path: "is not signed",
            plain: "is not signed",
            foreign: "is signed by another key",
            changed: "was changed after it was signed",
            renamed: "was changed after it was signed",
        }.items():
            cycle = device.raw.transport.now
            with pytest.raises(InputError, match=cause):
                open_session(device, path, trust=keys.pub)
            assert (device.contexts, device.raw.transport.now) == ({}, cycle)
        with open_session(device, ours, trust=keys.pub) as session:
            np.testing.assert_array_equal(session.run(sample.input).outputs[0], sample.expected)


def test_a_file_of_the_first_format_can_be_signed(tmp_path, keys):
    path = convert_to(
        tmp_path / "m.tflite", ROOT / "fixtures/converted-v1.tflite", "--sign", keys.pem
    )
    with open_device() as device:
        open_session(device, path, trust=keys.pub).close()


def test_a_changed_byte_anywhere_is_refused(tmp_path, sample, keys, protected):
    data, path = protected.read_bytes(), tmp_path / "changed.tflite"
    for at in (*range(0, len(data), len(data) // 8), *range(len(data) - 48, len(data), 4)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        assert_refused(ringcheck("infer", path, *sample.given, *keys.opening), path)


def test_commands_cannot_be_changed_or_added_without_the_key(keys, protected):
    artifact = container.parse_artifact(protected.read_bytes(), "model")
    (program,) = artifact.network().programs
    changed, unlocked = replace(program, commands=program.commands * 2), replace(program, lock=None)
    for stages in ((changed,), (program, unlocked)):
        network = Network("model", program.inputs, program.outputs, stages)
        with pytest.raises(InputError, match="was changed after it was encrypted"):
            network.unlocked(read_key(keys.key))


def test_plain_weights_are_only_in_tensor_tcm_and_the_key_is_nowhere(
    tmp_path, sample, keys, protected
):
    weights = sample.model.tensors[sample.model.operators[-1].inputs[1]].data[:24]
    compressed = convert_to(tmp_path / "compressed.tflite", sample.path, "--compress")
    stream = container.parse_artifact(compressed.read_bytes(), "m").network().programs[0].constants
    events = []
    with open_device() as device:
        machine = device.bench.machine
        machine.subscribe(Event, lambda event: events.append(repr(event)))
        session = open_session(device, protected, key=keys.key)
        session.run(sample.input)
        seen = {
            name: each.read(each.base, min(each.size_bytes, 1 << 20))
            for name, each in machine.memories.items()
        }
        seen |= {"file": protected.read_bytes(), "text": f"{events} {session.network}".encode()}
        assert [name for name, data in seen.items() if weights in data] == ["tensor"]
        assert [name for name, data in seen.items() if stream[:24] in data] == []
        assert [name for name, data in seen.items() if holds(data, keys.secret)] == []
        assert machine.read_register(KEYS_BASE + KeyStoreRegisters.KEY) == 0
        session.close()
        assert machine.read_register(KEYS_BASE + KeyStoreRegisters.LOADED) == 0


def test_no_report_of_a_failure_holds_the_key(tmp_path, sample, keys, protected):
    chip = platform_file(tmp_path, "blocks.core.job_memory = 'retention'")  # Its jobs fail.
    bundle, trace, page = (tmp_path / name for name in ("f.zip", "t.pftrace", "r.html"))
    options = ("--platform", chip, "--bundle", bundle, "--trace", trace, "--report", page)
    ran = ringcheck("infer", protected, *sample.given, *keys.opening, *options)
    assert ran.status == 1, ran
    with zipfile.ZipFile(bundle) as archive:
        members = list(map(archive.read, archive.namelist()))
    texts = [trace.read_bytes(), page.read_bytes(), (ran.out + ran.err).encode(), *members]
    assert not any(holds(each, keys.secret) for each in texts)
    assert_refused(ringcheck("replay", bundle), "a bundle never holds a key")
    saving = ("--save-scenario", tmp_path / "s.toml")
    ran = ringcheck("infer", protected, *sample.given, *keys.opening, *saving)
    assert_refused(ran, "a scenario never holds a key")


def test_a_compressed_inference_saves_a_scenario_that_runs(tmp_path):
    sample = Sample(split_network(), tmp_path / "split.tflite")
    np.save(tmp_path / "x.npy", sample.input)
    model, saved = convert_to(tmp_path / "m.tflite", sample.path, "--compress"), tmp_path / "s.toml"
    ran = ringcheck("infer", model, "--input", tmp_path / "x.npy", "--save-scenario", saved)
    assert (ran.status, "DECODE" in saved.read_text()) == (0, True)
    assert ringcheck("run", "--scenario", saved).status == 0


@pytest.mark.parametrize("cold", [False, True])
def test_the_driver_loads_the_key_again_after_a_reset(sample, keys, protected, cold):
    with open_device() as device, open_session(device, protected, key=keys.key) as session:
        job = session.submit(sample.input)
        device.reset(cold)
        inference = job.wait()
    assert inference.retries == 1
    np.testing.assert_array_equal(inference.outputs[0], sample.expected)


def test_a_key_that_finds_no_slot_is_not_left_for_another_context(tmp_path, keys, protected):
    with open_device(platform=platform_file(tmp_path, "blocks.keys.slots = 1")) as device:
        device.context().load_key(bytes(32))
        with pytest.raises(StatusError, match=r"LOAD_KEY.*NO_RESOURCES"):
            open_session(device, protected, key=keys.key)
        store = device.bench.machine.blocks["keys"]
        assert len(device.contexts) == 1
        assert keys.secret not in vars(store).values()


def test_a_warm_reset_keeps_the_slots_and_a_cold_one_does_not():
    """Or else no firmware could break KEY-004."""
    machine = Machine(load_platform("npu"))
    store = machine.blocks["keys"]
    store.write(KeyStoreRegisters.KEY, 0x04030201)
    for slot in (2, 0):
        store.write(KeyStoreRegisters.COMMIT, slot)
    store.reset(ResetKind.WARM)
    assert (store.key_in(2), store.key_in(0)) == (b"\1\2\3\4" + bytes(28), bytes(32))
    with pytest.raises(BusError):
        store.write(KeyStoreRegisters.COMMIT, store.slots)
    store.reset(ResetKind.COLD)
    assert store.read(KeyStoreRegisters.LOADED) == 0


def test_weights_that_the_cpu_needs_cannot_be_encrypted(tmp_path, keys):
    network = Builder()
    first = network.convolution(network.input((1, 4, 4, 4)), 8)
    floor = network.constant(network.random_values((8,)), [0.1])
    network.operator("MAXIMUM", (first, floor), network.activation((1, 4, 4, 8)))
    (source := tmp_path / "m.tflite").write_bytes(to_tflite(network.model()))
    ran = ringcheck("convert", source, "-o", tmp_path / "out.tflite", "--encrypt", keys.key)
    assert_refused(ran, f"the constant 't{floor}'", "would stay plain")
    assert not (tmp_path / "out.tflite").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_is_read_however_it_was_saved(keys, encoding):
    keys.key.write_bytes(f" {keys.secret.hex().upper()}\r\n".encode(encoding))
    assert read_key(keys.key).secret == keys.secret
    keys.key.write_bytes(keys.secret)
    assert read_key(keys.key).secret == keys.secret


def test_a_bad_key_file_is_named_and_never_shown_or_replaced(tmp_path, sample, keys):
    (short := tmp_path / "short.key").write_text(keys.secret.hex()[:-1])
    converting = ("convert", sample.path, "-o", tmp_path / "out.tflite")
    for words, cause in (
        ((*converting, "--encrypt", short), "is not a key"),
        ((*converting, "--encrypt", tmp_path / "none"), "cannot read"),
        ((*converting, "--sign", keys.pub), "is not an Ed25519 private key"),
        (("infer", sample.path, "--trust", keys.pem), "is not an Ed25519 public key"),
        (("convert", sample.path, "--sign", keys.pem), "add -o"),
        ((*converting, "--encrypt", keys.key, "--no-compress"), "always compresses"),
        (("convert", sample.path, "--force", "--encrypt", keys.key, "-o", keys.key), keys.key),
    ):
        assert_refused(ran := ringcheck(*words), cause)
        assert not holds((ran.out + ran.err).encode(), keys.secret)
    assert read_key(keys.key).secret == keys.secret


def test_the_delegate_takes_a_key(sample, keys, protected):
    from support.delegated import interpreter_of, invoke, load

    interpreter = interpreter_of(protected.read_bytes(), load(key=str(keys.key)))
    np.testing.assert_array_equal(invoke(interpreter, sample.input)[0], sample.expected)
    with pytest.raises(RuntimeError, match="is encrypted, and no key was given"):
        interpreter_of(protected.read_bytes(), load())


def test_a_wrong_result_of_decrypting_shows_no_weight(sample, keys, protected, monkeypatch):
    expanded = decoder._expanded
    monkeypatch.setattr(decoder, "_expanded", lambda *given: expanded(*given)[::-1])
    ran = ringcheck("infer", protected, *sample.given, *keys.opening, "--no-bundle", "--json")
    failure = ran.json["failure"]
    assert "DECRYPT leaves the plain byte at" in failure["expected"]
    assert failure["observed"].startswith("another; ")
