"""Heuristics that infer a column's role from the words of its name."""

import re


def split_name(name: str) -> list[str]:
    """Return the lowercase words of `name`: PolicyNumber, policy_number and "Policy number" give policy, number."""
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


_IDENTIFIER_WORDS = {"id", "key", "uuid", "guid", "msisdn", "phone", "email", "iban", "pan", "ssn", "imei"}
_ENTITY_WORDS = {
    "customer", "cust", "client", "account", "acct", "user", "card", "wallet", "sender", "receiver", "recipient",
    "merchant", "agent", "device", "transaction", "txn", "row", "name", "address",
}  # fmt: skip
_CUSTOMER_WORDS = {
    "customer", "cust", "client", "account", "acct", "user", "card", "cc", "pan", "wallet", "sender", "payer", "member",
    "subscriber", "msisdn", "cardholder", "policyholder", "claimant", "person", "iban", "buyer", "borrower",
    "applicant", "policy", "uid",
}  # fmt: skip
_OUTLET_WORDS = {"branch", "agent", "merchant", "store", "shop", "outlet", "office", "terminal", "atm", "till", "site"}
_CONTACT_WORDS = {"phone", "mobile", "email"}
_TELEPHONE_WORDS = {"phone", "telephone", "tel", "mobile", "cell", "cellphone", "msisdn", "fax", "whatsapp", "contact"}
_SHARED_CODE_WORDS = {"bin", "iin", "zip", "zipcode", "postcode", "postal", "cep"}
_QUALIFIER_WORDS = {
    "orig", "origin", "originator", "source", "src", "from", "debit", "credit", "bank", "hashed", "primary",
}  # fmt: skip
_NUMBER_WORDS = {"number", "no", "num", "nr", "ref", "reference", "serial"}
# After one of these, the last word is the object of a measure, as in days_since_last_transaction.
_MEASURE_WORDS = {
    "amount", "amt", "balance", "value", "price", "limit", "age", "distance", "velocity", "count", "n", "num", "total",
    "sum", "avg", "mean", "median", "max", "min", "per", "since", "same", "seconds", "minutes", "hours", "days",
    "weeks", "months", "years",
}  # fmt: skip
_MONEY_WORDS = {
    "amount", "amt", "balance", "price", "fee", "cost", "income", "salary", "paid", "loss", "montant", "betrag",
}  # fmt: skip
_TIME_WORDS = {"time", "timestamp", "datetime", "date", "epoch", "ts", "at"}
PROTECTED_TRAITS = {"sex", "gender", "race", "ethnicity", "religion"}
_PROTECTED_WORDS = PROTECTED_TRAITS | {"female", "male", "ethnic"}
_ROW_INDEX_NAMES = (["index"], ["row", "index"], ["index", "level"], ["unnamed"])


def is_identifier_name(name: str) -> bool:
    """Return whether `name` alone indicates an identifier, as customer_id and "Unnamed: 0" do."""
    words = split_name(name) or [""]
    if _MEASURE_WORDS.intersection(words[:-1]):
        return False
    has_id_suffix = words[-1].endswith("id") and words[-1][:-2] in _ENTITY_WORDS
    has_id_prefix = words[0] == "id" and words[-1] in _ENTITY_WORDS | _NUMBER_WORDS
    is_row_index = [word for word in words if word.isalpha()] in _ROW_INDEX_NAMES
    return words[-1] in _IDENTIFIER_WORDS or has_id_suffix or has_id_prefix or is_row_index


def is_possible_identifier_name(name: str) -> bool:
    """Return whether `name` indicates an identifier given high cardinality, as PolicyNumber and nameOrig do."""
    words = split_name(name) or [""]
    is_candidate = words[-1] in _ENTITY_WORDS | _NUMBER_WORDS or (words[0] in ("name", "id") and words[-1].isalpha())
    return is_identifier_name(name) or (is_candidate and not _MEASURE_WORDS.intersection(words[:-1]))


def is_measure_name(name: str) -> bool:
    """Return whether `name` indicates a quantity, regardless of the column's cardinality."""
    quantity_words = _MEASURE_WORDS - {"n", "num"} | _TIME_WORDS | _MONEY_WORDS
    return bool(quantity_words.intersection(split_name(name))) and not is_possible_identifier_name(name)


def is_money_name(name: str) -> bool:
    """Return whether `name` indicates a monetary amount, as amount, amt_usd and oldbalanceOrg do."""
    words = split_name(name)
    return any(
        word in _MONEY_WORDS or word.endswith(("balance", "amount")) for word in words
    ) and not is_possible_identifier_name(name)


def is_money_or_time_name(name: str) -> bool:
    """Return whether `name` ends in a word for money or time and does not indicate an identifier."""
    return (split_name(name) or [""])[-1] in _MONEY_WORDS | _TIME_WORDS and not is_possible_identifier_name(name)


def is_customer_key_name(name: str) -> bool:
    """Return whether `name` indicates a customer key.

    It is true for customer_id, cc_num, AccountNo and msisdn, and false for card_type_id, merchant_id and
    logins_by_user.
    """
    key_words = {"id", "key", "uuid", "hash", "token", "code", "name", "address", *_NUMBER_WORDS}
    customer_pattern = re.compile(
        f"({'|'.join(sorted(_CUSTOMER_WORDS | _CONTACT_WORDS))})({'|'.join(sorted(key_words))})?"
    )
    words = split_name(name)
    other_words = [word for word in words if not customer_pattern.fullmatch(word)]
    is_count = words[:1] == ["num"] or words[:1] == ["number"]
    has_customer_word = len(other_words) < len(words)
    has_only_key_words = set(other_words) <= key_words | _QUALIFIER_WORDS
    return words == ["name", "orig"] or (has_customer_word and has_only_key_words and not is_count)


def is_outlet_name(name: str) -> bool:
    """Return whether `name` indicates a business or its outlet, as branch_id does, and not a customer."""
    return bool(_OUTLET_WORDS.intersection(split_name(name)))


def is_telephone_name(name: str) -> bool:
    """Return whether `name` indicates a telephone number, as payee_phone and TelNo do, but not mobile_balance."""
    words = [word for word in split_name(name) if word.isalpha() and word not in _NUMBER_WORDS]
    return bool(words) and words[-1] in _TELEPHONE_WORDS and not _MEASURE_WORDS.intersection(words)


def is_shared_code_name(name: str) -> bool:
    """Return whether `name` indicates a code that many people share: a card's issuer prefix or a postcode."""
    return bool(_SHARED_CODE_WORDS.intersection(split_name(name)))


def is_row_identifier_name(name: str) -> bool:
    """Return whether `name` indicates a per-row identifier, as transaction_id does."""
    row_words = {"transaction", "txn", "trans", "tx", "row", "index", "unnamed"}
    return is_identifier_name(name) and bool(row_words.intersection(split_name(name)))


def is_time_name(name: str) -> bool:
    """Return whether `name` contains a word for a date or a time."""
    return bool(_TIME_WORDS.intersection(split_name(name)))


def is_protected_trait_name(name: str) -> bool:
    """Return whether `name` indicates a protected trait, as sex_code and race_white do, but not race_bet_amount."""
    words = split_name(name) or [""]
    return words[-1] in _PROTECTED_WORDS or (not _PROTECTED_WORDS.isdisjoint(words) and not is_measure_name(name))
