import pytest

from tests.ops.probing import case

CASES = [
    case("string[N,1] a, string[M] b", "y = StringConcat(a, b)", "string[N, M]"),
    case("string[N,M] x", 'y = RegexFullMatch<pattern="0">(x)', "bool[N, M]"),
    case(
        "string[N] x",
        'y, n = StringSplit<delimiter="0", maxsplit=1>(x)',
        "string[N, y_dim1] int64[N]",
    ),
    case(
        "string[N] x",
        'y = StringNormalizer<is_case_sensitive=1, locale="C">(x)',
        "string[max(1, N)]",
        opset=10,
    ),
    case(
        "string[1,N] x",
        'y = StringNormalizer<is_case_sensitive=1, locale="C", stopwords=["0"]>(x)',
        "string[1, y_dim1]",
        loose=False,
    ),
    case(
        "int64[N,M] x",
        'y = TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, '
        "max_skip_count=0, ngram_counts=[0], ngram_indexes=[0,4], pool_int64s=[0,1]>(x)",
        "float32[N, 5]",
        opset=9,
    ),
    case(
        "string[2] x",
        'y = com.microsoft.Tokenizer<mark=0, mincharnum=1, pad_value="#", separators=[" "]>(x)',
        "string[2, y_dim1]",
        spoil=False,
    ),
]


@pytest.mark.parametrize("each", CASES, ids=str)
def test_rule_matches_the_runtime(each):
    each.check()
