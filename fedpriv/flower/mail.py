"""The masking protocol's requests, answers and secrets as Flower records. This needs no torch."""

from typing import Any, cast

from flwr.app import ConfigRecord, RecordDict
from pydantic import ConfigDict, TypeAdapter

from fedpriv.secagg import Host, Mail, Member, Request, Stage

_SECRETS = "secure aggregation"
_AS_TEXT = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_MAIL = TypeAdapter[Mail](Mail, config=_AS_TEXT)
_MEMBERS = TypeAdapter(dict[int, Member], config=_AS_TEXT)


def pack_mail(mail: Mail) -> ConfigRecord:
    return ConfigRecord({"mail": _MAIL.dump_json(mail)})


def unpack_mail(record: ConfigRecord) -> Mail:
    return _MAIL.validate_json(cast(bytes, record["mail"]))


def pack_request(request: Request) -> ConfigRecord:
    return ConfigRecord({"stage": int(request.stage), "threshold": request.threshold, **pack_mail(request.mail)})


def unpack_request(record: ConfigRecord) -> Request:
    fields = cast(dict[str, Any], record)
    return Request(Stage(fields["stage"]), fields["threshold"], unpack_mail(record))


def take_host(state: RecordDict) -> Host:
    """Out of a node's state, so that an aggregation's secrets are gone once it ends."""
    kept = state.config_records.pop(_SECRETS, None)
    return Host(_MEMBERS.validate_json(cast(bytes, kept["members"]))) if kept else Host()


def keep_host(state: RecordDict, host: Host, request: Request | None) -> None:
    """Until the next stage, if there is one. It never goes into a message."""
    if request is not None and request.stage != Stage.UNMASKING:
        state[_SECRETS] = ConfigRecord({"members": _MEMBERS.dump_json(host.members)})
