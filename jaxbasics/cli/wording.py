"""The flags that the library's messages name, when it is the command that shows them."""

import shlex

from jaxbasics.data.tables.wording import Wording

FLAGS = Wording(
    quote=shlex.quote,
    skip="--skip {}",
    no_header="--no-header",
    encoding="--encoding {}",
    leave_one_out="--folds loo",
    model="--model {}",
    text="--text {}",
    robust_errors="--errors robust",
    separator=" ",
    mark_missing="pass --missing {}",
    make_categorical="name it in --categorical",
    make_classes="pass --task classification",
    make_groups="name it in --group",
    drop="leave it out with --drop",
)
