"""Steps, findings and joins."""

import sqlalchemy as sa
from alembic import op

revision = "0003_history"
down_revision = "0002_jobs"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "findings",
        sa.Column("id", KEY, nullable=False),
        sa.Column("public_id", sa.Text(), nullable=False),
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("last_good", sa.Text(), nullable=False),
        sa.Column("commit_sha", sa.Text(), nullable=False),
        sa.Column("ordered_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("found_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("triaged_as", sa.Text(), nullable=False),
        sa.Column("direction", sa.Text(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("provisional", sa.Boolean(), nullable=False),
        sa.Column("summary", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("confirmed", sa.Boolean(), nullable=True),
        sa.Column("culprit", sa.Text(), nullable=True),
        sa.Column("resolved_at", sa.Text(), nullable=True),
        sa.Column("merged_into", sa.Text(), nullable=True),
        sa.Column("told", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("has_news", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_findings_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_findings")),
        sa.UniqueConstraint("public_id", name=op.f("uq_findings_public_id")),
    )
    op.create_index(op.f("ix_findings_has_news"), "findings", ["has_news"], unique=False)
    op.create_index(op.f("ix_findings_merged_into"), "findings", ["merged_into"], unique=False)
    op.create_index(
        op.f("ix_findings_project_id_branch_commit_sha"),
        "findings",
        ["project_id", "branch", "commit_sha"],
        unique=False,
    )
    op.create_index(op.f("ix_findings_project_id_status"), "findings", ["project_id", "status"], unique=False)
    op.create_table(
        "history_backlog",
        sa.Column("id", KEY, nullable=False),
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("config", sa.Text(), nullable=False),
        sa.Column("gpus", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("point", sa.Text(), nullable=True),
        sa.Column("ordered_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("queued_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_history_backlog_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_history_backlog")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "history_settings",
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("given", sa.JSON(none_as_null=True), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_history_settings_project_id")),
        sa.PrimaryKeyConstraint("project_id", name=op.f("pk_history_settings")),
    )
    op.create_table(
        "joins",
        sa.Column("id", KEY, nullable=False),
        sa.Column("public_id", sa.Text(), nullable=False),
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("pairs", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_joins_project_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_joins")),
        sa.UniqueConstraint("public_id", name=op.f("uq_joins_public_id")),
    )
    op.create_table(
        "changes",
        sa.Column("id", KEY, nullable=False),
        sa.Column("project_id", KEY, nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("series_id", KEY, nullable=False),
        sa.Column("finding_id", KEY, nullable=True),
        sa.Column("last_good", sa.Text(), nullable=False),
        sa.Column("commit_sha", sa.Text(), nullable=False),
        sa.Column("ordered_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("commits_between", sa.Integer(), nullable=False),
        sa.Column("level_before", sa.Double(), nullable=False),
        sa.Column("level_after", sa.Double(), nullable=False),
        sa.Column("low", sa.Double(), nullable=False),
        sa.Column("high", sa.Double(), nullable=False),
        sa.Column("provisional", sa.Boolean(), nullable=False),
        sa.Column("faint", sa.Boolean(), nullable=False),
        sa.Column("environment", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("recovered_at", sa.Text(), nullable=True),
        sa.Column("restores", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["finding_id"], ["findings.id"], name=op.f("fk_changes_finding_id")),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("fk_changes_project_id")),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=op.f("fk_changes_series_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_changes")),
    )
    op.create_index(op.f("ix_changes_finding_id"), "changes", ["finding_id"], unique=False)
    op.create_index(
        op.f("ix_changes_project_id_branch_ordered_at"), "changes", ["project_id", "branch", "ordered_at"], unique=False
    )
    op.create_index(op.f("ix_changes_project_id_commit_sha"), "changes", ["project_id", "commit_sha"], unique=False)
    op.create_index(op.f("ix_changes_project_id_last_good"), "changes", ["project_id", "last_good"], unique=False)
    op.create_index(op.f("ix_changes_series_id"), "changes", ["series_id"], unique=False)
    op.create_table(
        "finding_events",
        sa.Column("id", KEY, nullable=False),
        sa.Column("finding_id", KEY, nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("actor", sa.Text(), nullable=True),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("link", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["finding_id"], ["findings.id"], name=op.f("fk_finding_events_finding_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_finding_events")),
    )
    op.create_index(op.f("ix_finding_events_finding_id"), "finding_events", ["finding_id"], unique=False)
    op.create_table(
        "investigations",
        sa.Column("job_id", KEY, nullable=False),
        sa.Column("finding_id", KEY, nullable=False),
        sa.Column("automatic", sa.Boolean(), nullable=False),
        sa.Column("awaited", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["finding_id"], ["findings.id"], name=op.f("fk_investigations_finding_id")),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_investigations_job_id")),
        sa.PrimaryKeyConstraint("job_id", name=op.f("pk_investigations")),
    )
    op.create_index(op.f("ix_investigations_awaited"), "investigations", ["awaited"], unique=False)
    op.create_index(op.f("ix_investigations_finding_id"), "investigations", ["finding_id"], unique=False)
