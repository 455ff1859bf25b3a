{{- include "numapod.networkPolicy" (list $ "agent") }}
