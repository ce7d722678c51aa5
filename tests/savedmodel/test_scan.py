import shutil

import pytest
from google.protobuf import text_format

from policyport.errors import SourceError
from policyport.savedmodel.calls import MAIN_GRAPH
from policyport.savedmodel.protos import SavedModel
from tests.savedmodel.folders import OLD, copy_policy, edit_model, scan_path


def test_reads_the_version_and_the_legacy_spec():
    found = scan_path(OLD / "policy")
    assert found.tensorflow_version == "2.3.0"
    assert {spec.type_spec_class for spec in found.type_specs} == {275837168}


def test_finds_specs_in_a_signature_and_inside_each_other(tmp_path):
    def add_output(meta_graph):
        outer = meta_graph.signature_def["action"].outputs["odd"].composite_tensor.type_spec
        outer.type_spec_class_name = "Outer"
        for key in "ab":
            inner = outer.type_state.tuple_value.values.add().dict_value.fields[key]
            inner.type_spec_value.type_spec_class_name = "Inner"

    edit_model(policy := copy_policy(tmp_path / "p"), add_output)
    names = [spec.type_spec_class_name for spec in scan_path(policy).type_specs]
    assert names[-2:] == ["Inner", "Outer"]
    assert names.count("Inner") == 1


def test_reads_the_text_format(tmp_path):
    binary = scan_path(OLD / "policy")
    policy = copy_policy(tmp_path / "p")
    (policy / "saved_model.pb").unlink()
    (policy / "saved_model.pbtxt").write_text(text_format.MessageToString(binary.model))
    text = scan_path(policy / "saved_model.pbtxt")
    assert text.meta_graph.signature_def == binary.meta_graph.signature_def
    assert sorted(map(str, text.type_specs)) == sorted(map(str, binary.type_specs))


def test_chooses_the_plain_serving_graph(tmp_path):
    def write(*tag_sets):
        model = SavedModel()
        for tags in tag_sets:
            graph = model.meta_graphs.add()
            graph.meta_info_def.tags.extend(tags)
            graph.graph_def.node.add(name="x", op="Placeholder")
        (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())

    write(["train"], ["serve", "gpu"], ["serve"])
    assert scan_path(tmp_path).meta_graph.meta_info_def.tags == ["serve"]
    write(["train"], ["eval"])
    with pytest.raises(SourceError, match="none tagged 'serve'"):
        scan_path(tmp_path)


def test_knows_the_variables_after_the_folder_is_gone(tmp_path):
    found = scan_path(policy := copy_policy(tmp_path / "p"))
    shutil.rmtree(policy)
    kernel = found.variables["model_variables/0/.ATTRIBUTES/VARIABLE_VALUE"]
    assert (kernel.path, kernel.dtype, kernel.shape) == (
        ("model_variables", "0"),
        "float32",
        (6, 24),
    )


def test_tells_used_ops_from_reachable_ones(tmp_path):
    def add_orphan(meta_graph):
        function = meta_graph.graph_def.library.function.add()
        function.signature.name = "orphan"
        function.node_def.add(name="x", op="Exotic")

    edit_model(policy := copy_policy(tmp_path / "p"), add_orphan)
    calls = scan_path(policy).calls
    assert calls.ops()["Exotic"] == ["orphan"]
    assert calls.ops()["VarHandleOp"] == [MAIN_GRAPH]
    assert {"Exotic", "SaveV2", "ArgMax"} & set(calls.ops(only_reachable=True)) == {"ArgMax"}
