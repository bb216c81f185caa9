import pytest

from msfd_jax.data.tables import read_table
from msfd_jax.errors import InputError


def read(content):
    return list(read_table(content, "set.csv", ("path", "label"), ("split", "group")).values())


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/1.png,NA\n河/2.png,01\n",
        "\ufeffpath;label\r\na\\1.png;NA\r\n河\\2.png;01\r\n",
        "Survey, May;;\n;;\n Label ;Path;Notes\nNA;a/1.png;x,y\n;;\n\n01;河/2.png;\n;;\n",
        'sep=,\r"path", "label"\r"./a/1.png", "NA"\r河/2.png ,01 ,,',
        "Filename\tClass\na/1.png\tNA\nFilename\tClass\n河/2.png\t01\na/1.png\tNA\n",
    ],
)
def test_spreadsheet_forms_read_like_the_clean_file(text):
    assert read(text.encode()) == [{"path": "a/1.png", "label": "NA"}, {"path": "河/2.png", "label": "01"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header"),
        (b"a.png,river\n", "no header"),
        (b"path,label\n", "no rows"),
        (b"path,label,Label\n", "line 1, has two label"),
        (b"path,label\n\na.png\n", "line 3, has no label"),
        (b"path,label\na.png,river, wide\n", "line 2, has more cells"),
        (b"path,label\na.png,river\na.png,field\n", "line 3, disagrees with line 2"),
        (b'path,label\na.png,"river\nb.png,field\n', "line 2, "),
        (b'path,label,note\na.png,river,"wide\nb.png,field,\n', "line 2, "),
        (b"path,label,split\na.png,river,tset\n", "line 2, has the split 'tset'"),
        ("path,label\na.png,forêt\n".encode("cp1252"), "line 2, is not UTF-8"),
    ],
)
def test_what_cannot_be_read_names_its_line(content, message):
    with pytest.raises(InputError, match=message):
        read(content)
