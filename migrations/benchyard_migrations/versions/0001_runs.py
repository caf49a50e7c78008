"""Projects, commits, runs, series, states, samples and tokens."""

import sqlalchemy as sa
from alembic import op

revision = "0001_runs"
down_revision = None

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "projects",
        sa.Column("id", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("default_branch", sa.Text(), nullable=False),
        sa.Column("other_settings", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_projects")),
        sa.UniqueConstraint("name", name=op.f("uq_projects_name")),
    )
    op.create_table(
        "commits",
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("sha", sa.Text(), nullable=False),
        sa.Column("parent", sa.Text(), nullable=True),
        sa.Column("committed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("ordered_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_commits_project_id")),
        sa.PrimaryKeyConstraint("project_id", "sha", name=op.f("pk_commits")),
    )
    op.create_index(op.f("ix_commits_project_id_parent"), "commits", ["project_id", "parent"], unique=False)
    op.create_table(
        "runs",
        sa.Column("id", KEY, nullable=False),
        sa.Column("public_id", sa.Text(), nullable=False),
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("uploaded_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("token_id", KEY, nullable=True),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("config", sa.Text(), nullable=False),
        sa.Column("commit_sha", sa.Text(), nullable=True),
        sa.Column("parent", sa.Text(), nullable=True),
        sa.Column("merge_base", sa.Text(), nullable=True),
        sa.Column("branch", sa.Text(), nullable=True),
        sa.Column("tag", sa.Text(), nullable=True),
        sa.Column("pull_request", sa.Text(), nullable=True),
        sa.Column("committed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("dirty", sa.Text(), nullable=True),
        sa.Column("point", sa.Text(), nullable=False),
        sa.Column("ordered_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("machine", sa.Text(), nullable=True),
        sa.Column("gpu_uuid", sa.Text(), nullable=True),
        sa.Column("driver", sa.Text(), nullable=True),
        sa.Column("toolkit", sa.Text(), nullable=True),
        sa.Column("nvbench_version", sa.Text(), nullable=True),
        sa.Column("gpus", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("libraries", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("disturbances", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("labels", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("origin_job", sa.Text(), nullable=True),
        sa.Column("origin_attempt", sa.Integer(), nullable=True),
        sa.Column("origin_round", sa.Integer(), nullable=True),
        sa.Column("origin_side", sa.Text(), nullable=True),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("excluded", sa.Text(), nullable=True),
        sa.Column("states", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("incomplete", sa.Boolean(), nullable=False),
        sa.Column("whole_suite", sa.Boolean(), nullable=False),
        sa.Column("series_digest", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_runs_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
        sa.UniqueConstraint("project_id", "fingerprint", name=op.f("uq_runs_project_id_fingerprint")),
        sa.UniqueConstraint("public_id", name=op.f("uq_runs_public_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_runs_origin_job"), "runs", ["origin_job"], unique=False)
    op.create_index(
        op.f("ix_runs_project_id_branch_ordered_at_id"),
        "runs",
        ["project_id", "branch", "ordered_at", "id"],
        unique=False,
    )
    op.create_index(op.f("ix_runs_project_id_id"), "runs", ["project_id", "id"], unique=False)
    op.create_index(op.f("ix_runs_project_id_point"), "runs", ["project_id", "point"], unique=False)
    op.create_index(op.f("ix_runs_project_id_tag"), "runs", ["project_id", "tag"], unique=False)
    op.create_table(
        "series",
        sa.Column("id", KEY, nullable=False),
        sa.Column("public_id", sa.Text(), nullable=False),
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("config", sa.Text(), nullable=False),
        sa.Column("program", sa.Text(), nullable=False),
        sa.Column("benchmark", sa.Text(), nullable=False),
        sa.Column("axes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("labels", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("axes_key", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("occurrence", sa.Integer(), nullable=False),
        sa.Column("slot", sa.Integer(), nullable=False),
        sa.Column("joined_to", KEY, nullable=True),
        sa.ForeignKeyConstraint(["joined_to"], ["series.id"], name=op.f("fk_series_joined_to")),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_series_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_series")),
        sa.UniqueConstraint("public_id", name=op.f("uq_series_public_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_series_joined_to"), "series", ["joined_to"], unique=False)
    op.create_index(
        op.f("ix_series_project_id_suite_program_benchmark"),
        "series",
        ["project_id", "suite", "program", "benchmark"],
        unique=False,
    )
    op.create_table(
        "tokens",
        sa.Column("id", KEY, nullable=False),
        sa.Column("public_id", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("project_id", KEY, nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("revoked_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_tokens_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tokens")),
        sa.UniqueConstraint("public_id", name=op.f("uq_tokens_public_id")),
        sa.UniqueConstraint("secret_hash", name=op.f("uq_tokens_secret_hash")),
    )
    op.create_table(
        "browser_sessions",
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("token_id", KEY, nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name=op.f("fk_browser_sessions_token_id")),
        sa.PrimaryKeyConstraint("secret_hash", name=op.f("pk_browser_sessions")),
    )
    op.create_table(
        "documents",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("file", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_documents_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "file", name=op.f("pk_documents")),
    )
    op.create_table(
        "run_columns",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_columns_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "name", name=op.f("pk_run_columns")),
    )
    op.create_table(
        "run_details",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("files", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("crashes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("devices", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("warnings", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("manifest", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_details_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_run_details")),
    )
    op.create_table(
        "run_labels",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_labels_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "label", name=op.f("pk_run_labels")),
    )
    op.create_index(op.f("ix_run_labels_label"), "run_labels", ["label"], unique=False)
    op.create_table(
        "states",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("series_id", KEY, nullable=False),
        sa.Column("file", sa.Integer(), nullable=False),
        sa.Column("benchmark_index", sa.Integer(), nullable=False),
        sa.Column("state_index", sa.Integer(), nullable=False),
        sa.Column("device_id", sa.Integer(), nullable=True),
        sa.Column("status", sa.SmallInteger(), nullable=False),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("other_summaries", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("came_with_samples", sa.Boolean(), nullable=False),
        sa.Column("sample_digest", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("samples", sa.Double(), nullable=True),
        sa.Column("walltime", sa.Double(), nullable=True),
        sa.Column("gpu_mean", sa.Double(), nullable=True),
        sa.Column("gpu_stdev", sa.Double(), nullable=True),
        sa.Column("gpu_relative_stdev", sa.Double(), nullable=True),
        sa.Column("gpu_min", sa.Double(), nullable=True),
        sa.Column("gpu_q1", sa.Double(), nullable=True),
        sa.Column("gpu_median", sa.Double(), nullable=True),
        sa.Column("gpu_q3", sa.Double(), nullable=True),
        sa.Column("gpu_max", sa.Double(), nullable=True),
        sa.Column("gpu_iqr", sa.Double(), nullable=True),
        sa.Column("gpu_relative_iqr", sa.Double(), nullable=True),
        sa.Column("cpu_mean", sa.Double(), nullable=True),
        sa.Column("cpu_stdev", sa.Double(), nullable=True),
        sa.Column("cpu_relative_stdev", sa.Double(), nullable=True),
        sa.Column("cpu_min", sa.Double(), nullable=True),
        sa.Column("cpu_q1", sa.Double(), nullable=True),
        sa.Column("cpu_median", sa.Double(), nullable=True),
        sa.Column("cpu_q3", sa.Double(), nullable=True),
        sa.Column("cpu_max", sa.Double(), nullable=True),
        sa.Column("cpu_iqr", sa.Double(), nullable=True),
        sa.Column("cpu_relative_iqr", sa.Double(), nullable=True),
        sa.Column("item_rate", sa.Double(), nullable=True),
        sa.Column("bandwidth", sa.Double(), nullable=True),
        sa.Column("utilization", sa.Double(), nullable=True),
        sa.Column("clock", sa.Double(), nullable=True),
        sa.Column("clock_scaling", sa.Double(), nullable=True),
        sa.Column("batch_samples", sa.Double(), nullable=True),
        sa.Column("batch_mean", sa.Double(), nullable=True),
        sa.Column("batch_walltime", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_states_run_id"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=op.f("fk_states_series_id")),
        sa.PrimaryKeyConstraint("run_id", "position", name=op.f("pk_states")),
    )
    op.create_index(op.f("ix_states_series_id_run_id"), "states", ["series_id", "run_id"], unique=False)
    op.create_table(
        "samples",
        sa.Column("run_id", KEY, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id", "position"],
            ["states.run_id", "states.position"],
            name=op.f("fk_samples_run_id_position"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("run_id", "position", name=op.f("pk_samples")),
    )
