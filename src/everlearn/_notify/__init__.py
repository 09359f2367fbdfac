"""Telling people of alarms and new groups, by webhook."""
