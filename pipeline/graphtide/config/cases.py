"""Which predictions are alerts, and how those become cases."""

from pydantic import Field

from graphtide.config.section import Section


class CaseOptions(Section):
    per_day: int = Field(default=20, ge=0, le=1000)  # 0: no alerts and no cases
    min_anomaly: float = Field(default=0.999, ge=0.5, le=1)  # 1: no alerts from anomaly
    min_risk: float = Field(default=0.5, gt=0, le=1)  # 1: none from risk
    quiet_hours: float = Field(default=8, gt=0, le=100_000)
